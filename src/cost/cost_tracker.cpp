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
constexpr std::array kContextCosts = {kPerCached, kPerAttended};

using Deviations = CostTracker::Deviations;

// Costs from a file or from half a second of timing.
constexpr Deviations kAssumed{0.1, 0.12, 0.3};

// From one pass to the next. At the usual noise the level then follows a quarter of each error, and the shape 5%.
constexpr Deviations kDrift{0.023, 0.003, 0.006};

// Added when measured costs are doubted for their age alone.
constexpr Deviations kAged{0, 0.02, 0.05};

// Added when the machine has changed, since contention slows arithmetic and memory by different factors.
constexpr Deviations kOtherMachine{0, 0.6, 0.6};

// Wide enough that one timing decides.
constexpr Deviations kWrongLevel{3, 0, 0};
constexpr Deviations kWrongShape{0, 0.8, 1.6};

// Timings on a shared two-core machine scatter by about this much. The tracker follows the real figure from there.
constexpr double kUsualNoise = 0.1;
constexpr double kMinNoise = 0.04;
constexpr int kFirstNoiseSamples = 4;  // what that figure counts for
constexpr int kNoiseMemory = 48;

// An error is large if it is over both of these.
constexpr double kLargeError = 0.2;
constexpr double kLargeErrorDeviations = 3;
constexpr double kAssumedMargin = 0.7;

// A row is never quite free, so a guess with almost no chance gets none.
constexpr double kMinRowShare = 0.004;

// A cost of context that is believed to be zero could never be learned. These floors, in passes of one row, come to
// 3% of such a pass at 32,768 tokens.
constexpr double kMinPerCached = 1e-6;
constexpr double kMinPerAttended = 1e-7;

// Below this many tokens, context is too small a part of a pass to be told from noise. Its costs then keep their ratio
// to a pass of one row, unless they are believed to be over this share of the time, which would itself be an error.
constexpr double kMinContextToLearn = 512;
constexpr double kMinShareToLearn = 0.4;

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

CostTracker::CostTracker(const CostModel& prior)
    : costs_(prior), noise_(kUsualNoise), noise_samples_(kFirstNoiseSamples) {
  for (int i = 0; i < kSize; ++i) estimate_[i] = parameter(costs_, i);
  publish();
  distrust();
}

void CostTracker::distrust() {
  for (int i = 0; i < kSize; ++i) estimate_[i] = parameter(costs_, i);
  covariance_ = {};
  add_uncertainty(kAssumed);
  points_.fill(State::kAssumed);
  level_ = State::kAssumed;
  last_error_ = 0;
}

void CostTracker::doubt_shape() {
  for (int i = 0; i < kPoints; ++i) {
    if (i != last_point_) points_[i] = State::kAssumed;
  }
  add_uncertainty(kAged);
}

// The curve is a random walk in the logarithm of the rows, in both directions from the point that was timed last. So a
// point that is not visited follows the nearest that is.
void CostTracker::add_uncertainty(const Deviations& deviations) {
  const auto [level, shape, others] = deviations;
  static const CostModel::Curve kDoublings = [] {
    CostModel::Curve doublings;
    for (int i = 0; i < kPoints; ++i) doublings[i] = std::log2(CostModel::kRows[i]);
    return doublings;
  }();
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) {
      covariance_[i][j] += level * level;
      if (i >= kPoints || j >= kPoints) continue;
      const double to_i = kDoublings[i] - kDoublings[last_point_];
      const double to_j = kDoublings[j] - kDoublings[last_point_];
      if (to_i * to_j > 0) covariance_[i][j] += shape * shape * std::min(std::abs(to_i), std::abs(to_j));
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

CostTracker::Correction CostTracker::observe(const PassLoad& load, double seconds) {
  const int point = CostModel::nearest_point(load.rows);
  ever_measured_ = true;
  if (seconds <= 0) {  // the clock is too coarse, and timing these rows again would tell no more
    points_[point] = State::kMeasured;
    return Correction::kSmall;
  }
  add_uncertainty(kDrift);
  const Vector counts = counts_in([&](const CostModel& unit) { return unit.seconds(load); });
  const Correction correction = correct({counts, seconds, load.attended / load.rows}, point);
  correct_prefill();
  return correction;
}

CostTracker::Correction CostTracker::correct(const Timing& timing, int point) {
  const State state = points_[point];
  const double error = std::log(timing.seconds / predict(timing.counts));
  const double limit = std::max(kLargeError, kLargeErrorDeviations * noise_);
  // Noise only ever slows a pass, so where nothing has been measured a fast one needs less of a margin.
  const bool large = error > limit || -error > (state == State::kMeasured ? limit : kAssumedMargin * limit);
  const bool repeated = error * std::exchange(last_error_, 0) > 0;
  // At other points the error may be the curve's.
  if (state == State::kMeasured && point == last_point_) {
    noise_samples_ = std::min(noise_samples_ + 1, kNoiseMemory);
    const double variance = std::lerp(noise_ * noise_, std::min(error * error, limit * limit), 1.0 / noise_samples_);
    noise_ = std::max(kMinNoise, std::sqrt(variance));
  }
  if (!large) {
    level_ = State::kMeasured;
    update({&timing, 1});
    believe(timing, point);
    return Correction::kSmall;
  }

  const auto [shorter, longer] = std::minmax(timing.context, last_.context);
  const bool other_context = longer >= kMinContextToLearn && longer > 2 * shorter;
  const bool machine_changed = repeated && (state == State::kMeasured || last_was_measured_) && !other_context;
  if (machine_changed) {
    distrust();
    add_uncertainty(kOtherMachine);
  }
  if (level_ != State::kMeasured) {
    // A slow first pass may be a stall, so the next one sets the level again.
    const bool certain = error < 0 || machine_changed || level_ == State::kWrongOnce;
    add_uncertainty(kWrongLevel);
    update({&timing, 1});
    believe(timing, point);
    level_ = certain ? State::kMeasured : State::kWrongOnce;
    if (!certain) points_[point] = State::kAssumed;
    return Correction::kLevel;
  }

  if (!repeated && (state == State::kMeasured || (state == State::kAssumed && error > 0))) {
    points_[point] = State::kWrongOnce;
    last_error_ = error;
    last_was_measured_ = state == State::kMeasured;
    return Correction::kSmall;
  }
  add_uncertainty(kWrongShape);
  update(std::array{last_as_estimated(), timing});
  believe(timing, point);
  covariance_ = {};  // or the next timing at every other point would decide alone too
  add_uncertainty(kAssumed);
  return Correction::kShape;
}

void CostTracker::believe(const Timing& timing, int point) {
  points_[point] = State::kMeasured;
  last_point_ = point;
  last_ = timing;
  publish();
}

void CostTracker::observe_prefill(int tokens, int context, double seconds) {
  if (seconds <= 0) return;
  const bool encodes = context <= 0 && costs_.encoding_seconds(tokens) > 0;
  const auto price = [&](const CostModel& unit) {
    if (encodes) return unit.encoding_seconds(tokens);
    return unit.encoding_seconds(tokens) > 0 ? 0 : unit.prefill_seconds(tokens, context);
  };
  prefill_ = {counts_in(price), seconds, context + tokens / 2.0};
  correct_prefill();
}

// Prefill is too rare to tell a stall from a change, so a slow one counts as twice its believed time at most. It never
// moves the cost of the last pass.
void CostTracker::correct_prefill() {
  if (!prefill_ || level_ != State::kMeasured) return;
  Timing timing = *std::exchange(prefill_, std::nullopt);
  const double predicted = predict(timing.counts);
  timing.seconds = std::min(timing.seconds, 2 * predicted);
  if (std::abs(std::log(timing.seconds / predicted)) > kLargeError) add_uncertainty(kAssumed);
  update(std::array{last_as_estimated(), timing});
  publish();
}

bool CostTracker::tells_of_context(const Timing& timing) const {
  double context_seconds = 0;
  for (const int i : kContextCosts) context_seconds += timing.counts[i] * estimate_[i];
  return timing.context >= kMinContextToLearn || context_seconds > kMinShareToLearn * predict(timing.counts);
}

// The iterated extended Kalman filter: each turn starts from the same prior, and linearises at the last turn's result.
void CostTracker::update(std::span<const Timing> timings) {
  const bool context_is_tied = std::ranges::none_of(timings, [&](const Timing& one) { return tells_of_context(one); });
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
      if (context_is_tied) {
        for (const int i : kContextCosts) shares[0] += std::exchange(shares[i], 0);
      }
      const double error = std::log(timing.seconds / predicted) + inner(shares, last_change) - inner(shares, change);
      Vector spread;
      for (int i = 0; i < kSize; ++i) spread[i] = inner(covariance_[i], shares);
      const double variance = inner(shares, spread) + noise_ * noise_;
      for (int i = 0; i < kSize; ++i) {
        change[i] += spread[i] / variance * error;
        for (int j = 0; j < kSize; ++j) covariance_[i][j] -= spread[i] / variance * spread[j];
      }
    }
    if (context_is_tied) {
      for (const int i : kContextCosts) change[i] = change[0];
    }
    double moved = 0;
    for (int i = 0; i < kSize; ++i) {
      estimate_[i] = prior[i] * std::exp(change[i]);
      moved = std::max(moved, std::abs(change[i] - last_change[i]));
    }
    if (moved < kMinNoise) break;
  }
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
    return points_[assumed] == State::kMeasured ? ratio : std::min(ratio, most);
  };
  for (int i = last_point_ + 1; i < kPoints; ++i) curve[i] = curve[i - 1] * step_up(i - 1, i);
  for (int i = last_point_ - 1; i >= 0; --i) curve[i] = curve[i + 1] / step_up(i, i);
  if (tells_of_context(last_)) return;
  for (const int i : kContextCosts) parameter(costs_, i) *= curve[0] / estimate_[0];
}

}  // namespace brinco
