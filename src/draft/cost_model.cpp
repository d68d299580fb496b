#include "draft/cost_model.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace brinco {
namespace {

constexpr int kLast = CostModel::kKnots.size() - 1;
constexpr double kLevelRate = 0.25;
constexpr double kShapeRate = 0.06;
constexpr double kRoughness = 1.01;  // kernels work in tiles of rows, so the curve has small steps

// One stalled pass says little, so its pull is limited.
double log_error(double measured, double predicted) { return std::log(std::clamp(measured / predicted, 0.75, 1.33)); }

// The knot at or below `rows`, and how far towards the next one it lies.
std::pair<int, double> locate(int rows) {
  const auto& knots = CostModel::kKnots;
  int below = 0;
  while (below + 1 < kLast && knots[below + 1] <= rows) ++below;
  return {below, std::clamp(static_cast<double>(rows - knots[below]) / (knots[below + 1] - knots[below]), 0.0, 1.0)};
}

double interpolate(const CostModel::Curve& curve, int rows) {
  // Past the last knot arithmetic is the limit, and every row costs the same.
  if (rows >= CostModel::kKnots[kLast]) {
    const double slope = (curve[kLast] - curve[kLast - 2]) / (CostModel::kKnots[kLast] - CostModel::kKnots[kLast - 2]);
    return curve[kLast] +
           (rows - CostModel::kKnots[kLast]) * std::max(slope, 0.8 * curve[kLast] / CostModel::kKnots[kLast]);
  }
  const auto [below, part] = locate(rows);
  return curve[below] + part * (curve[below + 1] - curve[below]);
}

}  // namespace

CostModel::CostModel(const Curve& curve, double per_cached, double per_attended)
    : learned_(curve), per_cached_(per_cached), per_attended_(per_attended) {
  smooth();
}

// Rows hide behind the reading of weights at first and then no longer, so the true curve bends only upwards. A knot
// above the line between two others was slowed by something else. And a row is never free, nor dearer than the
// average row before it.
void CostModel::smooth() {
  curve_ = learned_;
  for (int i = 1; i < kLast; ++i) {
    for (int next = i + 1; next <= kLast; ++next) {
      const double slope = (curve_[next] - curve_[i - 1]) / (kKnots[next] - kKnots[i - 1]);
      curve_[i] = std::min(curve_[i], kRoughness * (curve_[i - 1] + slope * (kKnots[i] - kKnots[i - 1])));
    }
  }
  constexpr double kLeastPerRow = 1.004;
  for (int i = kLast - 1; i >= 0; --i) {
    curve_[i] = std::min(curve_[i], curve_[i + 1] / std::pow(kLeastPerRow, kKnots[i + 1] - kKnots[i]));
  }
  for (int i = 1; i <= kLast; ++i) curve_[i] = std::min(curve_[i], curve_[i - 1] * kKnots[i] / kKnots[i - 1]);
}

double CostModel::at(const Curve& curve, const PassLoad& load) const {
  const double context = per_cached_ * load.cached + per_attended_ * load.attended;
  return level_ * (interpolate(curve, load.rows) + context);
}

double CostModel::seconds(const PassLoad& load) const { return at(curve_, load); }

double CostModel::reading_seconds(int tokens, int context) const {
  PassLoad load;
  load.add(tokens, context + tokens / 2);
  return reading_ * seconds(load);
}

void CostModel::observe(const PassLoad& load, double measured) {
  if (measured <= 0) return;  // a clock too coarse to tell
  const double predicted = at(learned_, load);
  const double error = log_error(measured, predicted);
  // Each term takes the blame in proportion to its share.
  const auto nudge = [&](double seconds) { return std::exp(kShapeRate * error * level_ * seconds / predicted); };
  // Knots further up move along, so those that are seldom visited follow the highest that is.
  const auto [below, part] = locate(load.rows);
  const double factor = nudge(interpolate(learned_, load.rows));
  learned_[below] *= std::pow(factor, 1 - part);
  for (int i = below + 1; i <= kLast; ++i) learned_[i] *= factor;
  per_cached_ *= nudge(4 * per_cached_ * load.cached);
  per_attended_ *= nudge(4 * per_attended_ * load.attended);
  level_ *= std::exp(kLevelRate * error);
  smooth();
}

void CostModel::observe_reading(int tokens, int context, double measured) {
  if (measured > 0) reading_ *= std::exp(kLevelRate * log_error(measured, reading_seconds(tokens, context)));
}

void CostModel::set_reading(int tokens, double measured) {
  if (measured > 0) reading_ *= measured / reading_seconds(tokens, 0);
}

std::string CostModel::serialise() const {
  std::ostringstream out;
  for (const double knot : learned_) out << knot * level_ << ' ';
  out << per_cached_ * level_ << ' ' << per_attended_ * level_ << ' ' << reading_;
  return out.str();
}

std::optional<CostModel> CostModel::parse(const std::string& text) {
  std::istringstream in(text);
  std::array<double, kKnots.size() + 3> numbers{};
  for (double& number : numbers) {
    if (!(in >> number) || !(number > 0 && number < 1e6)) return std::nullopt;
  }
  if (std::string rest; in >> rest) return std::nullopt;
  Curve curve;
  std::copy_n(numbers.begin(), curve.size(), curve.begin());
  CostModel model(curve, numbers[kLast + 1], numbers[kLast + 2]);
  model.reading_ = numbers.back();
  return model;
}

}  // namespace brinco
