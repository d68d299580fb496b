#include <gtest/gtest.h>

#include "core/simulated_machine.h"
#include "cost/cost_tracker.h"
#include "support/random.h"

namespace brinco::testing {
namespace {

PassLoad pass_of(int rows, int context) {
  PassLoad load;
  load.add(rows, context);
  return load;
}

double error_of(const CostTracker& tracker, const CostModel& truth, int rows, int context) {
  return tracker.costs().step_seconds(rows, context) / truth.step_seconds(rows, context) - 1;
}

TEST(CostTracker, LearnsAnyShapeFromAnyOther) {
  for (const CurveShape true_shape : {flat, steep, linear, concave}) {
    for (const CurveShape believed_shape : {flat, steep, linear, concave}) {
      const CostModel truth = costs_of(true_shape, 0.2);
      CostTracker tracker(costs_of(believed_shape, 0.08));
      Random random(1);
      for (int i = 0; i < 300; ++i) {
        const PassLoad load = pass_of(random.between(1, 16), random.between(0, 2000));
        tracker.observe(load, truth.seconds(load) * (0.97 + 0.06 * random.uniform()));
      }
      for (const int rows : {1, 2, 4, 8, 16}) {
        for (const int context : {100, 1500})
          EXPECT_NEAR(error_of(tracker, truth, rows, context), 0, 0.1) << rows << " rows after " << context;
      }
    }
  }
}

TEST(CostTracker, TakesOneSlowPassForAStallAndTwoForAChange) {
  const CostModel truth = kFlat.target();
  CostTracker tracker(truth);
  const auto observe = [&](int rows, double slowdown) {
    return tracker.observe(pass_of(rows, 100), slowdown * truth.step_seconds(rows, 100)) ==
           CostTracker::Correction::kLevel;
  };
  for (int i = 0; i < 20; ++i) EXPECT_FALSE(observe(i % 2 == 0 ? 1 : 4, 1));
  EXPECT_FALSE(observe(4, 1000));
  EXPECT_NEAR(error_of(tracker, truth, 4, 100), 0, 0.15);
  EXPECT_FALSE(observe(4, 1));
  EXPECT_FALSE(observe(4, 5));
  EXPECT_TRUE(tracker.measured(1));
  EXPECT_TRUE(observe(4, 5));
  EXPECT_NEAR(error_of(tracker, truth, 1, 100), 4, 0.5);
  EXPECT_FALSE(tracker.measured(1));
}

TEST(CostTracker, NoiseOnSmallPassesDoesNotMoveTheLargeOnes) {
  const CostModel truth = kFlat.target();
  CostTracker tracker(truth);
  Random random(2);
  for (int i = 0; i < 20000; ++i) {
    const PassLoad load = pass_of(random.between(1, 8), 100);
    tracker.observe(load, truth.seconds(load) * (0.8 + 0.4 * random.uniform()));
  }
  EXPECT_NEAR((1 + error_of(tracker, truth, 24, 100)) / (1 + error_of(tracker, truth, 4, 100)), 1, 0.1);
}

TEST(CostTracker, ContentionAtShortContextsLeavesTheCostOfLongOnes) {
  const CostModel truth = kFlat.target();
  CostTracker tracker(truth);
  Random random(3);
  double slowdown = 1;
  for (int i = 0; i < 600; ++i) {
    if (random.chance(0.3)) slowdown = i < 500 ? random.one_of({1, 1, 3, 10}) : 1;
    if (i % 24 == 0) tracker.doubt_shape();
    const PassLoad load = pass_of(random.between(1, 8), random.between(30, 300));
    tracker.observe(load, slowdown * truth.seconds(load));
  }
  EXPECT_NEAR(std::log2(1 + error_of(tracker, truth, 4, 30000)), 0, 1);
}

TEST(CostTracker, LearnsTheCostOfContextFromLongAndShortRequestsInTurn) {
  for (const double factor : {0.05, 20.0}) {
    const CostModel truth = kFlat.target();
    CostModel belief = truth;
    belief.per_cached *= factor;
    belief.per_attended *= factor;
    CostTracker tracker(belief);
    for (int i = 0; i < 100; ++i) {
      const PassLoad load = pass_of(4, i / 20 % 2 == 0 ? 100 : 20000);
      tracker.observe(load, truth.seconds(load));
    }
    EXPECT_NEAR(error_of(tracker, truth, 4, 20000), 0, 0.1) << factor;
  }
}

TEST(CostTracker, LearnsWhatAnEncoderTakes) {
  CostModel truth = kFlat.target();
  truth.encoder_per_token = 0.01;
  CostModel belief = truth;
  belief.encoder_per_token = 0.2;
  CostTracker tracker(belief);
  for (int i = 0; i < 6; ++i) {
    tracker.distrust();  // as before each trial of a draft model that is believed too slow
    tracker.observe_prefill(50, 0, truth.encoding_seconds(50));
    tracker.observe(pass_of(1, 50), truth.step_seconds(1, 50));
  }
  EXPECT_NEAR(tracker.costs().encoding_seconds(100) / truth.encoding_seconds(100), 1, 0.1);
  EXPECT_NEAR(error_of(tracker, truth, 1, 50), 0, 0.1);
}

TEST(CostModel, PrefillIsTheSumOfItsPasses) {
  const CostModel costs = kFlat.target();
  double seconds = 0;
  for (int read = 0; read < 1000; read += 128) {
    const int rows = std::min(128, 1000 - read);
    PassLoad load;
    load.add(rows, 500 + read + rows / 2, 0);
    seconds += costs.seconds(load);
  }
  EXPECT_NEAR(costs.prefill_seconds(1000, 500), seconds, 1e-9);
}

TEST(CostModel, RoundTrips) {
  CostModel costs = costs_of(concave, 0.03);
  costs.encoder_start = 0.5;
  costs.encoder_per_token = 0.25;
  const CostModel parsed = CostModel::parse(costs.serialise()).value_or(kFlat.target());
  for (const int rows : {1, 5, 32, 100}) {
    EXPECT_NEAR(parsed.step_seconds(rows, 700) / costs.step_seconds(rows, 700), 1, 1e-4);
    for (const int context : {0, 700}) {
      EXPECT_NEAR(parsed.prefill_seconds(rows, context) / costs.prefill_seconds(rows, context), 1, 1e-4);
    }
  }
}

TEST(CostModel, RefusesDamagedText) {
  const std::string text = kFlat.target().serialise();
  const std::string rest = text.substr(text.find(' '));
  for (const std::string& damaged : {std::string(), text.substr(0, text.rfind(' ')), "x" + rest, "0" + rest,
                                     "-1" + rest, "nan" + rest, "inf" + rest, "1e300" + rest, text + "x"}) {
    EXPECT_FALSE(CostModel::parse(damaged).has_value()) << damaged;
  }
}

}  // namespace
}  // namespace brinco::testing
