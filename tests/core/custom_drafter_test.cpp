// What a user's drafter may cost, on a fake clock.
#include "draft/custom_drafter.h"

#include <gtest/gtest.h>

#include "core/simulated_machine.h"
#include "simulate/simulation.h"

namespace brinco::testing {
namespace {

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
    for (Token& token : wrong.tokens) token = token == 1 ? 2 : 1;  // ids that no text holds
    if (written < habit_.right_from || written >= habit_.right_until) return {wrong};
    return habit_.decoy ? std::vector{wrong, right} : std::vector{right};
  }

 private:
  const std::vector<Token>& text_;
  Habit habit_;
  FakeClock& clock_;
};

double speedup(Habit habit) {
  const std::vector<sim::Text> texts = {sim::invent_text(kPrompt, kReply, 0)};
  sim::Simulation simulation({.texts = texts, .target = {stand_in_shape(), CostModel::linear(kPass, 0.03 * kPass)}});
  const auto guesser = std::make_shared<Guesser>(simulation.script().text(0).tokens, habit, simulation.clock());
  simulation.speculator().add(adapt_drafter(guesser, 0, simulation.script().vocab()));
  const sim::Ending& request = simulation.submit(0, 0);
  while (!request.ended) simulation.step();
  return (kReply - 1) * kPass / request.result.stats.decode_seconds;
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
