// What a user's drafter may cost, on a fake clock.
#include "draft/custom_drafter.h"

#include <gtest/gtest.h>

#include "draft/replay.h"
#include "support/random.h"
#include "support/rig.h"

namespace brinco::testing {
namespace {

constexpr int kVocab = 1000;
constexpr int kPrompt = 10;
constexpr int kReply = 2000;
constexpr double kPass = 0.05;

struct Habit {
  double passes;       // the time of a call
  int right_from = 0;  // the part of the reply in which it is right
  int right_until = kReply;
  bool decoy = false;  // whether a wrong branch comes first
};

class Guesser final : public CustomDrafter {
 public:
  Guesser(const std::vector<Token>& text, Habit habit, FakeClock& clock) : text_(text), habit_(habit), clock_(clock) {}

  std::string name() const override { return "guesser"; }

  std::vector<Branch> guess(const DraftRequest& request) override {
    clock_.advance(habit_.passes * kPass);
    const int written = static_cast<int>(request.tokens.size()) - kPrompt;
    const auto next = text_.begin() + std::ssize(request.tokens);
    const Branch right{{next, next + std::min(7, request.max_depth)}};
    Branch wrong = right;
    for (Token& token : wrong.tokens) token = (token + 1) % kVocab;
    if (written < habit_.right_from || written >= habit_.right_until) return {wrong};
    return habit_.decoy ? std::vector{wrong, right} : std::vector{right};
  }

 private:
  const std::vector<Token>& text_;
  Habit habit_;
  FakeClock& clock_;
};

double speedup(Habit habit) {
  Random random(1);
  std::vector<Token> text(kPrompt + kReply);
  for (Token& token : text) token = static_cast<Token>(random.uniform() * kVocab);
  const CostModel costs = linear_costs(kPass, 0.03 * kPass);
  FakeClock clock;
  Speculator speculator(costs, clock);
  speculator.add(adapt_drafter(std::make_shared<Guesser>(text, habit, clock), 0, kVocab, clock));
  ReplayRequest request{.tokens = text, .prompt_size = kPrompt, .max_tokens = kReply, .vocab = kVocab};
  const double plain = replay(request, speculator, costs, clock).decode_seconds;
  request.drafters = 1;
  return plain / replay(request, speculator, costs, clock).decode_seconds;
}

TEST(CustomDrafter, AWrongOneCostsLittleHoweverSlow) {
  for (const double passes : {0.0, 0.02, 0.5, 5.0}) EXPECT_GT(speedup({passes, kReply}), 0.97) << passes;
}

TEST(CustomDrafter, ARightOneIsAskedWhileItSavesMoreThanItTakes) {
  EXPECT_GT(speedup({0}), 6);
  EXPECT_GT(speedup({.passes = 0, .decoy = true}), 5);
  EXPECT_GT(speedup({2}), 2.3);
  EXPECT_GT(speedup({12}), 0.97);
}

TEST(CustomDrafter, ASlowOneIsDroppedAndTakenUpAgain) {
  EXPECT_GT(speedup({1, 0, kReply / 2}), 1.5);
  EXPECT_GT(speedup({1, kReply / 2, kReply}), 1.3);
}

}  // namespace
}  // namespace brinco::testing
