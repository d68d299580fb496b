#pragma once

#include <array>
#include <optional>
#include <span>

#include "cost/cost_model.h"

namespace brinco {

// Keeps a CostModel up to date from the times of real passes, and knows which parts of it are only assumed.
//
// It is a Kalman filter on the logarithms of the costs. Small errors move the overall level quickly and the shape
// slowly, so noise does not bend the curve. One large error may be a stall, and changes nothing, unless it shows that a
// row count that was only assumed is cheaper. A second one is believed:
//   - Right after the first, at a row count that had been measured, it means that the machine has changed. The level
//     jumps, and no other row count is taken as measured any longer.
//   - Otherwise it corrects the shape, or the cost of context.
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

  enum class State { kAssumed, kWrongOnce, kMeasured };

  // Of each parameter, how many times it counts in the time of some work.
  struct Timing {
    Vector counts{};
    double seconds = 0;
    double context = 0;  // the mean over its rows
  };

  template <typename Price>
  Vector counts_in(const Price& price) const;
  double predict(const Vector& counts) const;
  Timing last_as_estimated() const { return {last_.counts, predict(last_.counts), last_.context}; }
  void add_uncertainty(const Deviations& deviations);
  Correction correct(const Timing& timing, int point);
  void believe(const Timing& timing, int point);
  void correct_prefill();
  bool tells_of_context(const Timing& timing) const;
  void update(std::span<const Timing> timings);
  void publish();

  Vector estimate_{};  // the parameters themselves; the covariance is that of their logarithms
  Matrix covariance_{};
  CostModel costs_;  // the estimate, within what is physically possible
  std::array<State, CostModel::kPoints> points_{};
  State level_ = State::kAssumed;
  bool ever_measured_ = false;
  double noise_;  // the standard deviation of the logarithm of a timing
  int noise_samples_;
  double last_error_ = 0;           // of the last pass, if it was large and was not believed
  bool last_was_measured_ = false;  // whether its row count had been
  int last_point_ = 0;
  std::optional<Timing> prefill_;  // that waits for the level to be known
  Timing last_;                    // the last pass that was believed
};

}  // namespace brinco
