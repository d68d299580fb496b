#pragma once

#include <array>
#include <optional>
#include <string>

namespace brinco {

// The work in one pass.
struct PassLoad {
  int rows = 0;
  double cached = 0;    // context summed over sequences: keys to fetch
  double attended = 0;  // context summed over rows: keys to multiply

  void add(int new_rows, int context) {
    rows += new_rows;
    cached += context;
    attended += static_cast<double>(new_rows) * context;
  }
};

// What a pass of one model takes on this machine, by rows and context depth. It follows its observations, quickly in
// overall level and slowly in shape, so that a spell of noise does not bend the curve.
class CostModel {
 public:
  static constexpr std::array kKnots = {1, 2, 4, 6, 8, 12, 16, 24, 32};
  using Curve = std::array<double, kKnots.size()>;

  // `curve` holds the seconds of a pass at each knot with no context; the others are seconds for each unit of
  // PassLoad::cached and PassLoad::attended. All must be positive.
  CostModel(const Curve& curve, double per_cached, double per_attended);

  double seconds(const PassLoad& load) const;

  // For reading `tokens` without logits, on top of `context`.
  double reading_seconds(int tokens, int context) const;

  void observe(const PassLoad& load, double measured);
  void observe_reading(int tokens, int context, double measured);

  // Takes one timing of `tokens` with no context in place of all that was believed of reading.
  void set_reading(int tokens, double measured);

  // One line of numbers. parse() returns nothing unless they are all there and positive.
  std::string serialise() const;
  static std::optional<CostModel> parse(const std::string& text);

 private:
  double at(const Curve& curve, const PassLoad& load) const;
  void smooth();

  // Kept apart: smoothing only lowers knots, so feeding it back would raise the level, and the unvisited knots with it.
  Curve learned_;
  Curve curve_{};
  double per_cached_;
  double per_attended_;
  double reading_ = 0.9;  // over passes of the same rows with logits
  double level_ = 1;
};

}  // namespace brinco
