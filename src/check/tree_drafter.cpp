#include "check/tree_drafter.h"

namespace brinco::check {
namespace {

class TreeDrafter final : public Drafter {
 public:
  explicit TreeDrafter(int vocab) : vocab_(vocab) {}

  DrafterTraits traits() const override { return {.name = "tree", .label = {.model = true}}; }

  void propose(std::span<Draft* const> drafts, int slot) override {
    for (Draft* draft : drafts) {
      if (draft->frontier.front() == TokenTree::kRoot) grow(*draft, slot);
    }
  }

 private:
  void grow(Draft& draft, int slot) const {
    const int written = draft.request.reply_size();
    // Kernels take rows in tiles, so the number of rows varies from round to round.
    const int depth = std::min(2 + draft.request.size() % 4, draft.max_depth);
    const int end = std::min<int>(written + depth, std::ssize(draft.request.prediction));
    int node = TokenTree::kRoot;
    for (int position = written; position < end && node != TokenTree::kNone; ++position) {
      const Token right = draft.request.prediction[position];
      const bool misleads = position % 3 == 1;
      draft.tree.vote(node, (right + 1) % vocab_, slot, misleads ? 0.7F : 0.2F);
      node = draft.tree.vote(node, right, slot, misleads ? 0.6F : 0.95F);
    }
  }

  int vocab_;
};

}  // namespace

std::unique_ptr<Drafter> make_tree_drafter(int vocab) { return std::make_unique<TreeDrafter>(vocab); }

}  // namespace brinco::check
