#include "plan/pass_costs.h"

#include <algorithm>
#include <cmath>

#include "api/memory_plan.h"

namespace brinco::plan {
namespace {

// Attention is in floats, which are slower than integer weights' arithmetic.
constexpr double kAttentionSlowdown = 1.5;

// Past the last point every row costs the same.
double interpolate(const PassCurve& curve, int rows) {
  if (rows <= 0) return 0;
  const auto above = curve.lower_bound(rows);
  if (above == curve.end()) return curve.rbegin()->second * rows / curve.rbegin()->first;
  if (above->first == rows) return above->second;
  const auto below = std::prev(above);
  return below->second + (above->second - below->second) * (rows - below->first) / (above->first - below->first);
}

double pass_bytes(const Description& model) {
  return static_cast<double>(model.weight_bytes) * pass_parameters(model) / static_cast<double>(model.parameters);
}

// The two overlap, but not perfectly where they are about equal.
double longer_of(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

}  // namespace

double PassCosts::seconds(const PassLoad& load, int outputs) const {
  return (1 - output_share) * interpolate(curve, load.rows) + output_share * interpolate(curve, outputs) +
         per_cached * load.cached + per_attended * load.attended;
}

double PassCosts::step_seconds(int rows, int depth) const {
  PassLoad load;
  load.add(rows, depth);
  return seconds(load, rows);
}

double PassCosts::reading_seconds(const ModelShape& shape, int tokens) const {
  if (shape.has_encoder()) return encoding_seconds(tokens);
  double total = 0;
  for (int read = 0; read < tokens; read += kMaxRows) {
    const int rows = std::min(kMaxRows, tokens - read);
    PassLoad load;
    load.add(rows, read + rows / 2);
    total += seconds(load, 0);
  }
  return total;
}

PassCurve PassCosts::curve_at(int depth) const {
  PassCurve deep;
  for (const int rows : kCurveRows) deep[rows] = step_seconds(rows, depth);
  return deep;
}

CostModel PassCosts::belief(const ModelShape& shape) const {
  constexpr int kUsualReading = 64;
  CostModel::Curve knots;
  for (std::size_t i = 0; i < knots.size(); ++i) knots[i] = interpolate(curve, CostModel::kKnots[i]);
  CostModel model(knots, per_cached, per_attended);
  model.set_reading(kUsualReading, reading_seconds(shape, kUsualReading));
  return model;
}

void PassCosts::scale(double factor) {
  for (auto& [rows, time] : curve) time *= factor;
  for (double* time : {&per_cached, &per_attended, &encoder_start, &encoder_per_token}) *time *= factor;
}

PassLoad load_of(const Batch& batch) {
  PassLoad load{.rows = batch.size()};
  for (const Batch::Segment& segment : batch.segments) {
    load.cached += segment.source.size() + batch.positions[segment.first_row];
    for (const int position : std::span(batch.positions).subspan(segment.first_row, segment.rows)) {
      load.attended += segment.source.size() + position;
    }
  }
  return load;
}

double pass_parameters(const Description& model) { return model.shape.work.row_parameters; }

PassCosts ideal_costs(const Description& model, Hardware hardware) {
  const ModelWork& work = model.shape.work;
  const double parameters = work.row_parameters;
  const double reading = pass_bytes(model) / hardware.bandwidth;
  PassCosts costs;
  for (const int rows : kCurveRows) costs.curve[rows] = longer_of(reading, 2 * parameters * rows / hardware.compute);
  costs.output_share = work.skipped_parameters / parameters;
  costs.per_cached = static_cast<double>(model.kv_bytes_per_token) / hardware.bandwidth;
  costs.per_attended = kAttentionSlowdown * work.attention_operations / hardware.compute;
  const double encoder = work.encoder_parameters;
  costs.encoder_start = reading * encoder / parameters;
  costs.encoder_per_token = 2 * encoder / hardware.compute;
  return costs;
}

Hardware reached(const Description& model, const PassCosts& costs) {
  const auto [rows, seconds] = *costs.curve.rbegin();
  return {pass_bytes(model) / costs.curve.at(1), 2 * pass_parameters(model) * rows / seconds};
}

PassCosts move_costs(const Description& model, PassCosts costs, Hardware from, Hardware to) {
  const PassCosts before = ideal_costs(model, from);
  const PassCosts after = ideal_costs(model, to);
  for (auto& [rows, time] : costs.curve) time *= interpolate(after.curve, rows) / interpolate(before.curve, rows);
  for (double* time : {&costs.per_cached, &costs.encoder_start}) *time *= from.bandwidth / to.bandwidth;
  for (double* time : {&costs.per_attended, &costs.encoder_per_token}) *time *= from.compute / to.compute;
  return costs;
}

}  // namespace brinco::plan
