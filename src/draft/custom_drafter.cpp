#include "draft/custom_drafter.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/fail.h"

namespace brinco {
namespace {

// For tokens of the first branch that come with no confidence. The calibrator learns what it is worth.
constexpr float kUsualConfidence = 0.8F;

// The calibrator takes hundreds of rounds to give up on a drafter without a model, each with wasted rows. So
// confidences shrink with its running hit rate once that is below kPoorHitRate.
constexpr float kPoorHitRate = 0.25F;
constexpr float kHitMemory = 0.85F;

// The speculator catches only standard exceptions.
template <typename Call>
auto guarded(const Call& call) {
  try {
    return call();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    fail("it threw something that is no std::exception");
  }
}

class CustomAdapter final : public Drafter {
 public:
  CustomAdapter(std::shared_ptr<CustomDrafter> drafter, int number, int vocab)
      : drafter_(std::move(drafter)), number_(number), vocab_(vocab) {}

  DrafterTraits traits() const override {
    return {.name = drafter_->name(), .label = {.custom = 1U << number_}, .cost = DrafterCost::kUnknown};
  }

  void propose(std::span<Draft* const> drafts, int slot) override {
    slot_ = slot;
    for (Draft* draft : drafts) {
      if (draft->tree[TokenTree::kRoot].was_asked(slot)) continue;
      std::uint64_t& id = ids_[&draft->request];
      if (id == 0) id = ++last_id_;
      vote(*draft, guarded([&] { return drafter_->guess(public_view(id, draft->request, draft->max_depth)); }));
    }
  }

  void observe(const Draft& draft, std::span<const Token> emitted) override {
    if (last_id_ == 0 || draft.tree.favourite(TokenTree::kRoot, slot_) == TokenTree::kNone) return;
    const int first = draft.tree.child(TokenTree::kRoot, emitted.front());
    const bool hit = first != TokenTree::kNone && draft.tree[first].votes[slot_] > 0;
    hit_rate_ = kHitMemory * hit_rate_ + (hit ? 1 - kHitMemory : 0);
  }

  void release(const RequestView& request) override {
    const auto ended = ids_.extract(&request);
    if (!ended.empty()) guarded([&] { drafter_->release(public_view(ended.mapped(), request, 0)); });
  }

  void forget() override {
    guarded([&] { drafter_->forget(); });
  }

 private:
  static DraftRequest public_view(std::uint64_t id, const RequestView& request, int max_depth) {
    return {id, request.tenant, request.tokens, request.prompt_size, max_depth};
  }

  void vote(Draft& draft, const std::vector<Branch>& branches) const {
    TokenTree& tree = draft.tree;
    int votes = 0;
    float usual = kUsualConfidence;
    const float trust = draft.request.chain > 0 ? 1 : std::min(1.0F, hit_rate_ / kPoorHitRate);
    for (const Branch& branch : branches) {
      int node = TokenTree::kRoot;
      bool forked = false;
      for (int i = 0; i < std::min<std::ptrdiff_t>(std::ssize(branch.tokens), draft.max_depth); ++i) {
        const Token token = branch.tokens[i];
        if (token < 0 || token >= vocab_) break;
        if (const int known = tree.child(node, token); known != TokenTree::kNone && tree[known].votes[slot_] > 0) {
          node = known;
          continue;
        }
        if (votes++ == kMaxGuesses) return;
        // Only the token at which a later branch departs is less likely for that.
        const float assumed = std::exchange(forked, true) ? kUsualConfidence : usual;
        const float confidence = i < std::ssize(branch.confidence) ? branch.confidence[i] : assumed;
        node = tree.vote(node, token, slot_, i == 0 ? trust * std::min(confidence, 1.0F) : confidence);
        if (node == TokenTree::kNone) return;
      }
      if (forked) usual /= 2;
    }
  }

  std::shared_ptr<CustomDrafter> drafter_;
  int number_;
  int vocab_;
  int slot_ = 0;
  std::unordered_map<const RequestView*, std::uint64_t> ids_;  // of the requests that it has been asked about
  std::uint64_t last_id_ = 0;
  float hit_rate_ = 2 * kPoorHitRate;
};

}  // namespace

std::unique_ptr<Drafter> adapt_drafter(std::shared_ptr<CustomDrafter> drafter, int number, int vocab) {
  return std::make_unique<CustomAdapter>(std::move(drafter), number, vocab);
}

}  // namespace brinco
