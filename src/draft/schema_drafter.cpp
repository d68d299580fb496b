#include "draft/schema_drafter.h"

namespace brinco {
namespace {

// The text is certain; its white space and the way that the model splits it are not.
constexpr float kConfidence = 0.93F;

// The model may join the last token with the free text after it.
constexpr float kLastConfidence = 0.75F;

class SchemaDrafter final : public Drafter {
 public:
  DrafterTraits traits() const override {
    return {.name = "schema", .label = {.schema = true}, .needs_constraint = true};
  }

  void propose(std::span<Draft* const> drafts, int slot) override {
    for (Draft* draft : drafts) {
      Constraint* constraint = draft->request.sampler->constraint();
      for (const int node : draft->frontier) {
        if (draft->tree[node].was_asked(slot) || !constraint->seek(draft->tree.path(node))) continue;
        extend(*draft, node, slot, constraint->forced());
      }
    }
  }

 private:
  static void extend(Draft& draft, int node, int slot, std::span<const Token> tokens) {
    for (const Token& token : tokens) {
      if (node == TokenTree::kNone || draft.tree[node].depth >= draft.max_depth) return;
      node = draft.tree.vote(node, token, slot, &token == &tokens.back() ? kLastConfidence : kConfidence);
    }
  }
};

}  // namespace

std::unique_ptr<Drafter> make_schema_drafter() { return std::make_unique<SchemaDrafter>(); }

void strike_illegal_votes(Draft& draft, int slot) {
  Constraint* constraint = draft.request.sampler == nullptr ? nullptr : draft.request.sampler->constraint();
  if (constraint == nullptr) return;
  for (int node = 1; node < draft.tree.size(); ++node) {
    float& vote = draft.tree[node].votes[slot];
    if (vote > 0 && !constraint->seek(draft.tree.path(node))) vote = 0;
  }
}

}  // namespace brinco
