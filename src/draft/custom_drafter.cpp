#include "draft/custom_drafter.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/fail.h"

namespace brinco {
namespace {

// For tokens of the first branch that come with no confidence. The calibrator learns what it is worth.
constexpr float kUsualConfidence = 0.8F;

// The calibrator takes hundreds of rounds to give up on a free drafter, each with wasted rows. So confidences shrink
// with its running hit rate once that is below kPoorHitRate.
constexpr float kPoorHitRate = 0.25F;
constexpr float kHitMemory = 0.85F;

// The account, in seconds. It gains this share of plain decoding's time whatever happens, so that a drafter that sits
// out is tried again. Its limit bounds the loss when a good drafter turns bad.
constexpr double kCustomRisk = 0.015;
constexpr double kFirstCredit = 0.05;
constexpr double kMostCredit = 0.5;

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

class Adapter final : public Drafter {
 public:
  Adapter(std::shared_ptr<CustomDrafter> drafter, int number, int vocab, const Clock& clock)
      : drafter_(std::move(drafter)), name_(drafter_->name()), number_(number), vocab_(vocab), clock_(clock) {}

  std::string_view name() const override { return name_; }
  unsigned custom_bit() const override { return 1U << number_; }

  void propose(std::span<Draft* const> drafts, int slot) override {
    slot_ = slot;
    for (Draft* draft : drafts) {
      if (draft->tree[TokenTree::kRoot].was_asked(slot)) continue;
      Open& open = open_.try_emplace(draft, Open{.plain_seconds = draft->plain_seconds}).first->second;
      settle(open, *draft);
      if (draft->chain == 0 && credit_ < 0) continue;
      // Not left to the speculator, which would drop it for all these drafts.
      try {
        vote(*draft, ask(open, *draft));
      } catch (const std::exception& error) {
        draft->drafters &= ~(1U << slot);
        draft->fallback = cat("the ", name_, " drafter failed: ", error.what());
      }
    }
  }

  // It earns the tokens from the first one that nobody else guessed.
  void observe(const Draft& draft, std::span<const Token> emitted) override {
    const auto found = open_.find(&draft);
    if (found == open_.end()) return;
    Open& open = found->second;
    open.emitted += static_cast<int>(emitted.size());
    if (draft.tree.favourite(TokenTree::kRoot, slot_) != TokenTree::kNone) {
      const int first = draft.tree.child(TokenTree::kRoot, emitted.front());
      const bool hit = first != TokenTree::kNone && draft.tree[first].votes[slot_] > 0;
      hit_rate_ = kHitMemory * hit_rate_ + (hit ? 1 - kHitMemory : 0);
    }
    bool alone = false;
    for (int i = 0, node = TokenTree::kRoot; i + 1 < std::ssize(emitted); ++i) {
      node = draft.tree.child(node, emitted[i]);
      const auto& votes = draft.tree[node].votes;
      if (votes[slot_] == 0) break;
      alone = alone || std::ranges::count_if(votes, [](float vote) { return vote > 0; }) == 1;
      open.earned += alone ? 1 : 0;
    }
  }

  void release(const Draft& draft) override {
    auto ended = open_.extract(&draft);
    if (ended.empty()) return;
    Open& open = ended.mapped();
    settle(open, draft);
    if (open.id != 0) guarded([&] { drafter_->release(view(open, draft, 0)); });
  }

  void forget() override {
    guarded([&] { drafter_->forget(); });
  }

 private:
  struct Open {
    std::uint64_t id = 0;  // 0 until the drafter has seen it
    // Since it was last settled.
    double plain_seconds = 0;  // Draft::plain_seconds then
    int emitted = 0;
    int earned = 0;
  };

  static DraftRequest view(const Open& open, const Draft& draft, int max_depth) {
    return {open.id, draft.tenant, draft.tokens, draft.prompt_size, max_depth};
  }

  // A round later, when the controller has priced the round's tokens at the load of the moment.
  void settle(Open& open, const Draft& draft) {
    const double plain = draft.plain_seconds - open.plain_seconds;
    if (open.emitted > 0)
      credit_ = std::min(kMostCredit, credit_ + plain * (kCustomRisk + 1.0 * open.earned / open.emitted));
    open = {.id = open.id, .plain_seconds = draft.plain_seconds};
  }

  std::vector<Branch> ask(Open& open, const Draft& draft) {
    // The very first call may set things up, and says nothing of the later ones.
    const bool charged = last_id_ > 0 && draft.chain == 0;
    if (open.id == 0) open.id = ++last_id_;
    const double start = clock_.now();
    const auto charge = [&] { credit_ -= charged ? clock_.now() - start : 0; };
    try {
      std::vector<Branch> branches = guarded([&] { return drafter_->guess(view(open, draft, draft.max_depth)); });
      charge();
      return branches;
    } catch (const std::exception&) {
      charge();
      throw;
    }
  }

  void vote(Draft& draft, const std::vector<Branch>& branches) const {
    TokenTree& tree = draft.tree;
    int votes = 0;
    float usual = kUsualConfidence;
    const float trust = draft.chain > 0 ? 1 : std::min(1.0F, hit_rate_ / kPoorHitRate);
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
  std::string name_;
  int number_;
  int vocab_;
  const Clock& clock_;
  int slot_ = 0;
  std::unordered_map<const Draft*, Open> open_;
  std::uint64_t last_id_ = 0;
  float hit_rate_ = 2 * kPoorHitRate;
  double credit_ = kFirstCredit;
};

}  // namespace

std::unique_ptr<Drafter> adapt_drafter(std::shared_ptr<CustomDrafter> drafter, int number, int vocab,
                                       const Clock& clock) {
  return std::make_unique<Adapter>(std::move(drafter), number, vocab, clock);
}

}  // namespace brinco
