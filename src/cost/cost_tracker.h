#pragma once

#include <array>
#include <span>

#include "cost/cost_model.h"

namespace brinco {

// Keeps a CostModel up to date from the times of real passes, and knows which parts of it are only assumed.
//
// It is a Kalman filter on the logarithms of the costs. Small errors move the overall level quickly and the shape
// slowly, so noise does not bend the curve. A large error is handled by where it occurs:
//   - at a row count that has been measured, one is taken for a stall, and two in a row mean that the machine has
//     changed. Then the level jumps, and no other row count is taken as measured any longer.
//   - at any other row count, it corrects the shape: at once if the pass was fast, and the second time if slow.
class CostTracker {
 public:
  // Standard deviations of logarithms.
  struct Deviations {
    double level;
    double shape;   // for each doubling of the rows
    double others;  // the costs of context and of an encoder
  };

  explicit CostTracker(const CostModel& prior);

  const CostModel& costs() const { return costs_; }

  // Whether a pass of about this many rows has been timed since the costs were last doubted, or the machine changed.
  bool measured(int rows) const { return points_[CostModel::nearest_point(rows)] == State::kMeasured; }

  // Whether anything at all has been timed since this was made.
  bool ever_measured() const { return ever_measured_; }

  // Takes all row counts but the last pass's as assumed, until they are measured again.
  void doubt_shape();

  // Takes all of them as assumed, and lets the next pass set the level.
  void distrust();

  // What a timing has changed. kLevel means that the machine as a whole is faster or slower than was believed.
  enum class Correction { kSmall, kShape, kLevel };
  Correction observe(const PassLoad& load, double seconds);

  // The arguments are those of CostModel::prefill_seconds.
  void observe_prefill(int tokens, int context, double seconds);

 private:
  // The curve's points, the two costs of context, and the two of an encoder.
  static constexpr int kSize = CostModel::kPoints + 4;
  using Vector = std::array<double, kSize>;
  using Matrix = std::array<Vector, kSize>;

  // Noise only ever slows a pass, so a slow one is timed once more before it is believed.
  enum class State { kAssumed, kSlowOnce, kMeasured };

  // Of each parameter, how many times it counts in the time of some work.
  struct Timing {
    Vector counts{};
    double seconds = 0;
  };

  template <typename Price>
  Vector counts_in(const Price& price) const;
  double predict(const Vector& counts) const;
  void add_uncertainty(const Deviations& deviations);
  void update(std::span<const Timing> timings);
  void publish();

  Vector estimate_{};  // the parameters themselves; the covariance is that of their logarithms
  Matrix covariance_{};
  CostModel costs_;  // the estimate, within what is physically possible
  std::array<State, CostModel::kPoints> points_{};
  State level_ = State::kAssumed;
  bool ever_measured_ = false;
  double noise_;           // the standard deviation of the logarithm of a timing
  int noise_samples_;
  double last_error_ = 0;  // of the last pass, if it was large
  int last_point_ = 0;
  Vector last_counts_{};  // of the last pass that agreed with the estimate
};

}  // namespace brinco
