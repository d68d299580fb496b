// Speculation must not be slower than plain decoding. Replies are replayed on a fake clock.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "core/scenes.h"
#include "draft/replay.h"

namespace brinco::testing {
namespace {

constexpr int kVocab = 1000;
constexpr int kContext = 8192;

// Costs like those of a 1.7B model: memory sets the first rows' time, and arithmetic the later ones'.
struct Machine {
  const char* name;
  double early_row;  // in passes
  double late_row;
  double draft;  // over the target

  CostModel costs(double share = 1) const {
    const double pass = 0.08 * share;
    CostModel::Curve curve;
    for (std::size_t i = 0; i < curve.size(); ++i) {
      curve[i] = pass * std::max(1 + early_row * (CostModel::kKnots[i] - 1), late_row * CostModel::kKnots[i]);
    }
    return {curve, pass * 1e-4, pass * 2e-5};
  }
};

constexpr Machine kFlat{"flat", 0.03, 0.14, 0.09};
constexpr Machine kSteep{"steep", 0.08, 0.3, 0.09};
constexpr Machine kDear{"dear", 0.03, 0.14, 0.3};

void PrintTo(const Machine& machine, std::ostream* out) { *out << machine.name; }

// What the drafter is to do in one request, and what it was asked. Places count from the start of the reply.
struct Script {
  std::function<double(int place)> hit_rate;
  float garbage_confidence = 0.95F;  // where the hit rate is 0
  std::vector<Token> tokens;
  std::vector<int> steps;
  std::vector<int> rounds;
  std::vector<int> windows;  // the tokens in view whenever it started anew
};

// Reads and falls behind as a draft model does, for one request at a time.
class ScriptedModel final : public Drafter {
 public:
  explicit ScriptedModel(Script& script) : script_(script) {}
  std::string_view name() const override { return "model"; }

  Backlog backlog(const Draft& draft) override {
    if (start_ < 0) return {kNothingRead, draft.size()};
    return {draft.size() - read_, start_ == 0 ? draft.size() - read_ : draft.size()};
  }

  bool read(Draft& draft, int window) override {
    const int start = window == kGoOn ? start_ : std::max(0, draft.size() - window);
    if (start != start_) {
      read_ = start_ = start;
      script_.windows.push_back(draft.size() - start);
    }
    draft.prompt_tokens_read += std::max(0, draft.prompt_size - read_);
    if (draft.size() - read_ > 16) read_ = draft.size() - 1;
    return true;
  }

  void propose(std::span<Draft* const> drafts, int slot) override {
    Draft& draft = *drafts[0];
    slot_ = slot;
    read_ = draft.size();
    script_.steps.push_back(draft.size() - draft.prompt_size);
    for (const int node : draft.frontier) guess(draft, node);
  }

  void observe(const Draft& draft, std::span<const Token> emitted) override {
    script_.rounds.push_back(draft.size() - draft.prompt_size);
    if (read_ != draft.size()) return;
    for (int i = 0, node = TokenTree::kRoot; i + 1 < std::ssize(emitted); ++i, ++read_) {
      node = draft.tree.child(node, emitted[i]);
      if (!draft.tree[node].was_asked(slot_)) break;
    }
  }

  void release(const Draft&) override { start_ = read_ = -1; }

 private:
  // A useful guess is right about as often as its confidence says.
  void guess(Draft& draft, int node) {
    const int position = draft.size() + draft.tree[node].depth;
    const Token right = position < std::ssize(script_.tokens) ? script_.tokens[position] : 0;
    const double rate = script_.hit_rate(position - draft.prompt_size);
    Random random(mix(position, right));
    const double spread = std::min(rate, 1 - rate);
    const double chance = rate + spread * (2 * random.uniform() - 1);
    const double luck = random.uniform();
    const double second = rate == 0 ? 0 : 0.35 * (1 - chance);
    draft.tree.vote(node, (right + (luck < chance ? 0 : 1)) % kVocab, slot_,
                    rate == 0 ? script_.garbage_confidence : static_cast<float>(chance));
    if (draft.chain > 0 || second == 0) return;
    const bool runner_up = luck >= chance && luck < chance + second;
    draft.tree.vote(node, (right + (runner_up ? 0 : 2)) % kVocab, slot_, static_cast<float>(std::min(second, chance)));
  }

  Script& script_;
  int slot_ = 0;
  int start_ = -1;
  int read_ = -1;
};

// One process, which keeps what it has learned from request to request.
class Process {
 public:
  explicit Process(const Machine& machine) : target_(machine.costs()), speculator_(target_, clock_) {
    const CostModel draft = machine.costs(machine.draft);
    speculator_.add(charge_to_clock(std::make_unique<ScriptedModel>(script), draft, clock_), draft);
  }

  // The speed of the whole request over plain decoding's. The reply's length is not known in advance.
  double speed(int prompt, int reply, std::function<double(int)> hit_rate, int chain = 0) {
    script = {std::move(hit_rate), script.garbage_confidence, random_tokens(prompt + reply, kVocab, ++requests_)};
    ReplayRequest request{script.tokens, prompt, kContext - prompt, kVocab};
    Speculator none(target_, clock_);
    const Replayed plain = replay(request, none, target_, clock_);
    request.drafters = 1;
    request.chain = chain;
    const Replayed guessed = replay(request, speculator_, target_, clock_);
    return (plain.prompt_seconds + plain.decode_seconds) / (guessed.prompt_seconds + guessed.decode_seconds);
  }

  Script script;

 private:
  FakeClock clock_;
  CostModel target_;
  Speculator speculator_;
  int requests_ = 0;
};

double useless(int) { return 0; }
double good(int) { return 0.8; }

int count_within(const std::vector<int>& places, int first, int end) {
  return static_cast<int>(std::ranges::count_if(places, [&](int place) { return place >= first && place < end; }));
}

class Speed : public ::testing::TestWithParam<Machine> {};

TEST_P(Speed, AGarbageDraftCostsAtMostThreePercent) {
  for (const float confidence : {0.95F, 0.1F}) {
    for (const auto& [prompt, reply] : {std::pair{30, 32}, {30, 64}, {30, 256}, {500, 128}, {30, 2000}}) {
      Process process(GetParam());
      process.script.garbage_confidence = confidence;
      SCOPED_TRACE(cat("confidence ", confidence, ", prompt ", prompt, ", reply ", reply));
      EXPECT_GE(process.speed(prompt, reply, useless), 0.97) << "fresh";
      EXPECT_GE(process.speed(prompt, reply, useless), 0.97) << "again";
    }
  }
  // The measure can tell: a fixed chain of the same guesses is much slower.
  EXPECT_LT(Process(GetParam()).speed(30, 256, useless, 4), 0.8);
}

TEST_P(Speed, AShortReplyToALongPromptCostsAtMostThreePercent) {
  for (const auto draft : {useless, good}) {
    SCOPED_TRACE(draft == good ? "a good draft" : "a useless draft");
    EXPECT_GE(Process(GetParam()).speed(2000, 16, draft), 0.97) << "fresh";
    for (const auto earlier : {useless, good}) {
      Process process(GetParam());
      process.speed(30, 300, earlier);
      for (int i = 0; i < 3; ++i) {
        EXPECT_GE(process.speed(2000, 16, draft), 0.97) << "request " << i << " after hit rate " << earlier(0);
      }
    }
  }
}

TEST_P(Speed, DraftingStopsAndResumesWithin64Tokens) {
  Process process(GetParam());
  process.speed(30, 600, [](int place) { return place >= 200 && place < 400 ? 0 : 0.8; });
  const Script& script = process.script;
  EXPECT_LT(count_within(script.rounds, 136, 200), 45);
  EXPECT_LE(count_within(script.steps, 264, 400), 136 / 4) << "only probes may remain";
  EXPECT_LT(count_within(script.rounds, 464, 496), 24);
  EXPECT_LT(count_within(script.rounds, 464, 528), 45);
}

TEST_P(Speed, AutomaticIsAboutAsGoodAsTheBestFixedChain) {
  for (const double rate : {0.4, 0.6, 0.8, 0.93}) {
    const auto hit_rate = [rate](int) { return rate; };
    double best = 1;
    for (int chain = 1; chain <= 12; ++chain)
      best = std::max(best, Process(GetParam()).speed(30, 800, hit_rate, chain));
    EXPECT_GE(Process(GetParam()).speed(30, 800, hit_rate), 0.98 * best) << "hit rate " << rate;
  }
}

INSTANTIATE_TEST_SUITE_P(Machines, Speed, ::testing::Values(kFlat, kSteep, kDear));

TEST(Reading, ALongPromptIsReadByItsTailAndLaterWhole) {
  Process process(kFlat);
  EXPECT_GT(process.speed(1000, 600, good), 1.3);
  ASSERT_GE(process.script.windows.size(), 2U);
  EXPECT_LT(process.script.windows.front(), 500);
  EXPECT_GT(process.script.windows.back(), 1000);

  Process doubting(kFlat);
  doubting.speed(1000, 100, useless);
  for (const int window : doubting.script.windows) EXPECT_LT(window, 500);
}

PassLoad load_of(int rows, int context) {
  PassLoad load;
  load.add(rows, context);
  return load;
}

TEST(CostModel, FollowsAMachineThatDiffersFromItsPrior) {
  const CostModel truth = kSteep.costs(2.5);
  CostModel belief = kFlat.costs();
  Random random(1);
  for (int i = 0; i < 4000; ++i) {
    const PassLoad load = load_of(random.between(1, 16), random.between(0, 2000));
    belief.observe(load, truth.seconds(load) * (0.97 + 0.06 * random.uniform()));
  }
  for (const int rows : {1, 2, 4, 8, 16}) {
    for (const int context : {100, 1500}) {
      EXPECT_NEAR(belief.seconds(load_of(rows, context)) / truth.seconds(load_of(rows, context)), 1, 0.1) << rows;
    }
  }
  const double before = belief.seconds(load_of(4, 100));
  belief.observe(load_of(4, 100), 1000 * before);
  EXPECT_LT(belief.seconds(load_of(4, 100)), 1.15 * before) << "one stalled pass says little";
}

TEST(CostModel, NoiseOnSmallPassesDoesNotMoveTheLargeOnes) {
  const CostModel truth = kFlat.costs();
  CostModel belief = truth;
  Random random(2);
  for (int i = 0; i < 20000; ++i) {
    const PassLoad load = load_of(random.between(1, 8), 100);
    belief.observe(load, truth.seconds(load) * (0.8 + 0.4 * random.uniform()));
  }
  const auto steepness = [](const CostModel& costs) {
    return costs.seconds(load_of(24, 100)) / costs.seconds(load_of(4, 100));
  };
  EXPECT_NEAR(steepness(belief) / steepness(truth), 1, 0.1);
}

TEST(CostModel, RoundTrips) {
  CostModel costs = kSteep.costs();
  costs.observe(load_of(3, 50), 0.2);
  costs.observe_reading(100, 0, 1);
  const CostModel parsed = CostModel::parse(costs.serialise()).value_or(kFlat.costs());
  for (const int rows : {1, 5, 32, 100}) {
    EXPECT_NEAR(parsed.seconds(load_of(rows, 700)) / costs.seconds(load_of(rows, 700)), 1, 1e-4);
    EXPECT_NEAR(parsed.reading_seconds(rows, 700) / costs.reading_seconds(rows, 700), 1, 1e-4);
  }
}

TEST(CostModel, RefusesDamagedText) {
  const std::string text = kFlat.costs().serialise();
  const std::string rest = text.substr(text.find(' '));
  for (const std::string& damaged : {std::string(), text.substr(0, text.rfind(' ')), "x" + rest, "0" + rest,
                                     "-1" + rest, "nan" + rest, "inf" + rest, "1e300" + rest, text + "x"}) {
    EXPECT_FALSE(CostModel::parse(damaged).has_value()) << damaged;
  }
}

}  // namespace
}  // namespace brinco::testing
