#include "draft/replay.h"

#include <algorithm>

namespace brinco {
namespace {

class ChargedDrafter final : public Drafter {
 public:
  ChargedDrafter(std::unique_ptr<Drafter> inner, const CostModel& costs, FakeClock& clock)
      : inner_(std::move(inner)), costs_(costs), clock_(clock) {}

  std::string_view name() const override { return inner_->name(); }
  Backlog backlog(const Draft& draft) override { return inner_->backlog(draft); }
  void observe(const Draft& draft, std::span<const Token> emitted) override { inner_->observe(draft, emitted); }
  void release(const Draft& draft) override { inner_->release(draft); }
  void forget() override { inner_->forget(); }

  bool read(Draft& draft, int window) override {
    const Backlog before = inner_->backlog(draft);
    if (!inner_->read(draft, window)) return false;
    const int unread = window == kGoOn ? before.next : (window == kWhole ? before.whole : window);
    const int tokens = unread - inner_->backlog(draft).next;
    const int context = window == kGoOn || window == kWhole ? draft.size() - unread : 0;
    if (tokens > 0) clock_.advance(costs_.reading_seconds(tokens, context));
    return true;
  }

  void propose(std::span<Draft* const> drafts, int slot) override {
    PassLoad load;
    for (const Draft* draft : drafts) {
      load.add(std::max(0, inner_->backlog(*draft).next - 1) + static_cast<int>(draft->frontier.size()), draft->size());
    }
    inner_->propose(drafts, slot);
    clock_.advance(costs_.seconds(load));
  }

 private:
  std::unique_ptr<Drafter> inner_;
  CostModel costs_;
  FakeClock& clock_;
};

}  // namespace

std::unique_ptr<Drafter> charge_to_clock(std::unique_ptr<Drafter> drafter, const CostModel& costs, FakeClock& clock) {
  return std::make_unique<ChargedDrafter>(std::move(drafter), costs, clock);
}

Replayed replay(const ReplayRequest& request, Speculator& speculator, const CostModel& target, FakeClock& clock) {
  const std::span<const Token> tokens = request.tokens;
  Sampler sampler(request.sampling, request.opening.empty() ? tokens.first(request.prompt_size) : request.opening,
                  request.vocab);
  Replayed result{.prompt_seconds = target.reading_seconds(request.prompt_size, 0)};
  Draft draft;
  draft.prompt_size = request.prompt_size;
  draft.most_tokens = request.prompt_size + request.max_tokens;
  draft.sampler = &sampler;
  draft.chain = request.chain;
  draft.drafters = request.drafters;
  draft.plain_seconds = result.prompt_seconds;

  const double start = clock.now();
  sampler.advance(tokens[request.prompt_size]);
  for (int size = request.prompt_size + 1; size < std::ssize(tokens); ++result.rounds) {
    draft.tokens = tokens.first(size);
    draft.max_depth = draft.deepest_guess();
    Draft* const drafts[] = {&draft};
    PassLoad load;
    load.add(1, size);
    speculator.propose(drafts, load, kMaxGuesses);

    const auto guesses = static_cast<int>(draft.tree.kept_in_order().size());
    load = {};
    load.add(1 + guesses, size);
    clock.advance(target.seconds(load));
    speculator.controller().learn_pass(load, target.seconds(load));
    result.drafted += guesses;

    for (int node = TokenTree::kRoot; size < std::ssize(tokens);) {
      sampler.advance(tokens[size]);
      node = draft.tree.child(node, tokens[size++]);
      if (node == TokenTree::kNone || !draft.tree[node].kept) break;
    }
    speculator.observe(draft, tokens.first(size).subspan(draft.size()));
    speculator.end_round();
  }
  draft.tokens = tokens;
  speculator.release(draft);
  result.decode_seconds = clock.now() - start;
  return result;
}

}  // namespace brinco
