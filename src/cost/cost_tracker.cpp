#include "cost/cost_tracker.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace brinco {
namespace {

constexpr int kPoints = CostModel::kPoints;
constexpr int kPerCached = kPoints;
constexpr int kPerAttended = kPoints + 1;

// Standard deviations of logarithms, for the overall level, for the curve at each doubling of rows, and for the costs
// of context and of an encoder.
struct Deviations {
  double level;
  double shape;
  double others;
};

// Costs from a file or from half a second of timing. The level is taken from the first pass alone.
constexpr Deviations kAssumed{3, 0.12, 0.3};

// From one pass to the next. At the usual noise the level then follows a quarter of each error, and the shape 5%.
constexpr Deviations kDrift{0.023, 0.004, 0.008};

// Wide enough that one timing decides.
constexpr Deviations kWrongShape{0, 0.8, 1.6};

// Timings on a shared two-core machine scatter by about this much. The tracker follows the real figure from there.
constexpr double kUsualNoise = 0.08;
constexpr double kMinNoise = 0.04;
constexpr double kNoiseRate = 0.04;

// An error is large if it is over both of these.
constexpr double kLargeError = 0.2;
constexpr double kLargeErrorDeviations = 3;

// A row is never quite free, so a guess with almost no chance gets none.
constexpr double kMinRowShare = 0.004;

// A cost of context that is believed to be zero could never be learned. These floors, in passes of one row, come to
// 3% of such a pass at 32,768 tokens.
constexpr double kMinPerCached = 1e-6;
constexpr double kMinPerAttended = 1e-7;

// Enough for the linearisation to settle after a hundredfold error.
constexpr int kIterations = 6;

double& parameter(CostModel& costs, int index) {
  if (index < kPoints) return costs.curve[index];
  const std::array others = {&costs.per_cached, &costs.per_attended, &costs.encoder_start, &costs.encoder_per_token};
  return *others[index - kPoints];
}

template <typename Vector>
double inner(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

CostTracker::CostTracker(const CostModel& prior) : costs_(prior), noise_(kUsualNoise) {
  for (int i = 0; i < kSize; ++i) estimate_[i] = parameter(costs_, i);
  publish();
  distrust();
}

void CostTracker::distrust() {
  for (int i = 0; i < kSize; ++i) estimate_[i] = parameter(costs_, i);
  covariance_ = {};
  add_uncertainty(kAssumed.level, kAssumed.shape, kAssumed.others);
  points_.fill(Point::kAssumed);
  level_known_ = false;
  last_error_ = 0;
}

// The curve is a random walk in the logarithm of the rows, so a point that is not visited follows the nearest that is.
void CostTracker::add_uncertainty(double level, double shape, double others) {
  static const CostModel::Curve kDoublings = [] {
    CostModel::Curve doublings;
    for (int i = 0; i < kPoints; ++i) doublings[i] = std::log2(CostModel::kRows[i]);
    return doublings;
  }();
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) {
      covariance_[i][j] += level * level;
      if (i < kPoints && j < kPoints) covariance_[i][j] += shape * shape * kDoublings[std::min(i, j)];
    }
    if (i >= kPoints) covariance_[i][i] += others * others;
  }
}

// Time is linear in the parameters, so pricing the work with one of them set to 1 counts that one.
template <typename Price>
CostTracker::Vector CostTracker::counts_in(const Price& price) const {
  Vector counts{};
  for (int i = 0; i < kSize; ++i) {
    CostModel unit{.output_share = costs_.output_share};
    parameter(unit, i) = 1;
    counts[i] = price(unit);
  }
  return counts;
}

double CostTracker::predict(const Vector& counts) const { return inner(counts, estimate_); }

bool CostTracker::observe(const PassLoad& load, double seconds) {
  const int point = CostModel::nearest_point(load.rows);
  ever_measured_ = true;
  if (seconds <= 0) {  // the clock is too coarse, and timing these rows again would tell no more
    points_[point] = Point::kMeasured;
    return false;
  }
  Timing timing{counts_in([&](const CostModel& unit) { return unit.seconds(load); }), seconds};
  const double predicted = predict(timing.counts);
  const double error = std::log(seconds / predicted);
  const double limit = std::max(kLargeError, kLargeErrorDeviations * noise_);
  const bool large = std::abs(error) > limit;
  const bool repeated = large && error * std::exchange(last_error_, large ? error : 0) > 0;
  if (!large) last_error_ = 0;
  add_uncertainty(kDrift.level, kDrift.shape, kDrift.others);

  if (repeated && points_[point] == Point::kMeasured) distrust();
  const bool sets_level = !std::exchange(level_known_, true);
  const bool corrects_shape = large && !sets_level && points_[point] != Point::kMeasured;
  // Noise only ever slows a pass, so a slow one is timed once more before it is believed.
  const bool may_be_stall = corrects_shape && error > 0 && points_[point] == Point::kAssumed;
  points_[point] = may_be_stall ? Point::kSlowOnce : Point::kMeasured;
  last_point_ = point;

  if (corrects_shape) {
    add_uncertainty(kWrongShape.level, kWrongShape.shape, kWrongShape.others);
    const Timing unchanged{last_counts_, predict(last_counts_)};
    update(std::array{unchanged, timing});
  } else if (sets_level) {
    update({&timing, 1});
  } else {
    const double limited = std::clamp(error, -limit, limit);
    noise_ = std::max(kMinNoise, std::sqrt(std::lerp(noise_ * noise_, limited * limited, kNoiseRate)));
    timing.seconds = predicted * std::exp(limited);
    update({&timing, 1});
  }
  if (corrects_shape || sets_level) last_error_ = 0;
  if (!may_be_stall) last_counts_ = timing.counts;
  return large && sets_level;
}

// Prefill is rare and its cost only decides how much a draft model reads, so it is kept from moving the costs far.
void CostTracker::observe_prefill(int tokens, int context, double seconds) {
  if (seconds <= 0) return;
  const bool encodes = context <= 0 && costs_.encoding_seconds(tokens) > 0;
  Timing timing{counts_in([&](const CostModel& unit) {
    if (encodes) return unit.encoding_seconds(tokens);
    CostModel decoder = unit;
    decoder.encoder_start = decoder.encoder_per_token = 0;
    return decoder.prefill_seconds(tokens, context);
  })};
  const double predicted = predict(timing.counts);
  // Noise cannot make it too fast, so that direction is not limited.
  timing.seconds = std::min(seconds, 2 * predicted);
  if (!level_known_) return;
  const Timing unchanged{last_counts_, predict(last_counts_)};
  if (std::abs(std::log(seconds / predicted)) > kLargeError) add_uncertainty(0, kAssumed.shape, kAssumed.others);
  update(std::array{unchanged, timing});
}

// The iterated extended Kalman filter: each turn starts from the same prior, and linearises at the last turn's result.
void CostTracker::update(std::span<const Timing> timings) {
  const Vector prior = estimate_;
  const Matrix prior_covariance = covariance_;
  Vector change{};  // of the logarithms
  for (int turn = 0; turn < kIterations; ++turn) {
    const Vector last_change = std::exchange(change, {});
    covariance_ = prior_covariance;
    for (const Timing& timing : timings) {
      const double predicted = predict(timing.counts);
      Vector shares;
      for (int i = 0; i < kSize; ++i) shares[i] = timing.counts[i] * estimate_[i] / predicted;
      const double error = std::log(timing.seconds / predicted) + inner(shares, last_change) - inner(shares, change);
      Vector spread;
      for (int i = 0; i < kSize; ++i) spread[i] = inner(covariance_[i], shares);
      const double variance = inner(shares, spread) + noise_ * noise_;
      for (int i = 0; i < kSize; ++i) {
        change[i] += spread[i] / variance * error;
        for (int j = 0; j < kSize; ++j) covariance_[i][j] -= spread[i] / variance * spread[j];
      }
    }
    double moved = 0;
    for (int i = 0; i < kSize; ++i) {
      estimate_[i] = prior[i] * std::exp(change[i]);
      moved = std::max(moved, std::abs(change[i] - last_change[i]));
    }
    if (moved < kMinNoise) break;
  }
  publish();
}

// More rows never cost less, and an assumed row costs no more than the average one before it. Conflicts are settled in
// favour of the point that was timed last. The estimate is left alone, since noise would push it one way only.
void CostTracker::publish() {
  estimate_[kPerCached] = std::max(estimate_[kPerCached], kMinPerCached * estimate_[0]);
  estimate_[kPerAttended] = std::max(estimate_[kPerAttended], kMinPerAttended * estimate_[0]);
  for (int i = 0; i < kSize; ++i) parameter(costs_, i) = estimate_[i];

  const auto& rows = CostModel::kRows;
  CostModel::Curve& curve = costs_.curve;
  const auto step_up = [&](int from, int assumed) {
    const double least = 1 + kMinRowShare * (rows[from + 1] - rows[from]);
    const double most = static_cast<double>(rows[from + 1]) / rows[from];
    const double ratio = std::max(least, curve[from + 1] / curve[from]);
    return points_[assumed] == Point::kMeasured ? ratio : std::min(ratio, most);
  };
  for (int i = last_point_ + 1; i < kPoints; ++i) curve[i] = curve[i - 1] * step_up(i - 1, i);
  for (int i = last_point_ - 1; i >= 0; --i) curve[i] = curve[i + 1] / step_up(i, i);
}

}  // namespace brinco
