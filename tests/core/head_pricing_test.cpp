// How the controller prices the steps of heads, on a fake clock. A pass of one row takes a second.
#include <gtest/gtest.h>

#include "draft/lookup_drafter.h"
#include "draft/speculator.h"

namespace brinco {
namespace {

constexpr int kPromptSize = 2000;
constexpr int kVocab = 1 << 16;

// The text repeats its prompt's last 50 tokens if `repeats`, and otherwise no token occurs twice.
Token token_at(int position, bool repeats) {
  return repeats && position >= kPromptSize ? kPromptSize - 50 + position % 50 : position;
}

// It is right but for every `miss_every`th token, and checks that it is asked as its StepShape says.
class TimedHead final : public Drafter {
 public:
  TimedHead(FakeClock& clock, int block_depth, double step_seconds, int miss_every, bool repeats)
      : clock_(clock),
        block_depth_(block_depth),
        step_seconds_(step_seconds),
        miss_every_(miss_every),
        repeats_(repeats) {}

  DrafterTraits traits() const override {
    const StepShape steps{.level_by_level = true, .has_tails = false, .block_depth = block_depth_};
    return {.name = "head", .cost = DrafterCost::kModel, .steps = steps};
  }

  Backlog backlog(const RequestView& request) override { return {{request.size(), 1}, {request.size(), 1}}; }

  ReadResult read(const RequestView& /*request*/, int window) override {
    EXPECT_EQ(window, kGoOn);
    return {};
  }

  void propose(std::span<Draft* const> drafts, int slot) override {
    clock_.advance(step_seconds_);
    Draft& draft = *drafts[0];
    for (const int node : draft.frontier) {
      EXPECT_TRUE(node == TokenTree::kRoot ||
                  (block_depth_ == 0 && draft.tree[draft.tree[node].parent].was_asked(slot)));
    }
    for (int node : draft.frontier) {
      for (int guess = 0; guess < std::max(1, block_depth_) && node != TokenTree::kNone; ++guess) {
        const int position = draft.request.size() + draft.tree[node].depth;
        node =
            draft.tree.vote(node, position % miss_every_ == 0 ? kVocab - 1 : token_at(position, repeats_), slot, 0.8F);
      }
    }
  }

 private:
  FakeClock& clock_;
  int block_depth_;
  double step_seconds_;
  int miss_every_;
  bool repeats_;
};

// Over plain decoding, for a reply of 600 tokens.
double speedup(int block_depth, double step_seconds, int miss_every, bool repeats = false) {
  const CostModel target = CostModel::linear(1, 0.02);
  FakeClock clock;
  Speculator speculator(target, clock);
  speculator.add(std::make_unique<TimedHead>(clock, block_depth, step_seconds, miss_every, repeats),
                 CostModel::linear(step_seconds, 0));
  speculator.add(make_lookup_drafter());
  std::vector<Token> tokens;
  tokens.reserve(kPromptSize + 600);
  const auto emit = [&] { return tokens.emplace_back(token_at(static_cast<int>(tokens.size()), repeats)); };
  while (tokens.size() <= kPromptSize) emit();
  const Sampler sampler({}, tokens, kVocab);
  SpeculationState state;
  state.request = {.prompt_size = kPromptSize, .max_size = kPromptSize + 600, .sampler = &sampler};
  speculator.admit(state, {}, kVocab);

  while (std::ssize(tokens) < state.request.max_size) {
    state.request.tokens = tokens;
    state.draft.max_depth = state.request.deepest_guess();
    PassLoad load;
    load.add(1, state.request.size());
    speculator.propose(std::array{&state}, load, kMaxGuesses);
    TokenTree& tree = state.draft.tree;
    load = {};
    load.add(1 + static_cast<int>(tree.kept_in_order().size()) + state.padding_rows, state.request.size());
    clock.advance(target.seconds(load));
    speculator.controller().learn_pass(load, target.seconds(load));
    int node = TokenTree::kRoot;
    do {
      node = tree.child(node, emit());
    } while (node != TokenTree::kNone && tree[node].kept);
    speculator.observe(state, std::span(tokens).subspan(state.request.size()));
    speculator.end_round();
  }
  return state.request.reply_size() / clock.now();
}

// Five tokens take a pass of five rows and four steps, which would be a speed-up of 3.79.
TEST(HeadPricing, ACheapHeadGuessesDeep) { EXPECT_GT(speedup(0, 0.06, 5), 3.0); }

// One guess is not worth such a step. A block yields five tokens in about two seconds.
TEST(HeadPricing, ABlockIsWorthAStepThatOneGuessIsNot) {
  EXPECT_LT(speedup(0, 0.9, 5), 1.1);
  EXPECT_GT(speedup(7, 0.9, 5), 2.0);
}

TEST(HeadPricing, AUselessHeadCostsLittle) {
  EXPECT_GT(speedup(0, 0.06, 1), 0.96);
  EXPECT_GT(speedup(7, 0.3, 1), 0.96);
}

TEST(HeadPricing, AHeadDoesNotHoldLookupBack) {
  EXPECT_GT(speedup(0, 0.06, 5, /*repeats=*/true), 10);
  EXPECT_GT(speedup(7, 0.3, 5, /*repeats=*/true), 10);
}

}  // namespace
}  // namespace brinco
