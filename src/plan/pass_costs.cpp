#include "plan/pass_costs.h"

#include <algorithm>
#include <cmath>

namespace brinco::plan {
namespace {

// Attention is in floats, which are slower than integer weights' arithmetic.
constexpr double kAttentionSlowdown = 1.5;

double pass_bytes(const Description& model) {
  return static_cast<double>(model.weight_bytes) * pass_parameters(model) / static_cast<double>(model.parameters);
}

// The two overlap, but not perfectly where they are about equal.
double longer_of(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

}  // namespace

PassCurve pass_curve(const CostModel& costs, int depth) {
  PassCurve curve;
  for (const int rows : CostModel::kRows) curve[rows] = costs.step_seconds(rows, depth);
  return curve;
}

double pass_parameters(const Description& model) { return model.shape.work.row_parameters; }

CostModel ideal_costs(const Description& model, Hardware hardware) {
  const ModelWork& work = model.shape.work;
  const double parameters = work.row_parameters;
  const double reading = pass_bytes(model) / hardware.bandwidth;
  CostModel costs;
  for (int i = 0; i < CostModel::kPoints; ++i) {
    costs.curve[i] = longer_of(reading, 2 * parameters * CostModel::kRows[i] / hardware.compute);
  }
  costs.output_share = work.skipped_parameters / parameters;
  costs.per_cached = static_cast<double>(model.kv_bytes_per_token) / hardware.bandwidth;
  costs.per_attended = kAttentionSlowdown * work.attention_operations / hardware.compute;
  const double encoder = work.encoder_parameters;
  costs.encoder_start = reading * encoder / parameters;
  costs.encoder_per_token = 2 * encoder / hardware.compute;
  return costs;
}

Hardware reached(const Description& model, const CostModel& costs) {
  const int rows = CostModel::kRows.back();
  const double seconds = costs.curve.back();
  return {pass_bytes(model) / costs.curve[0], 2 * pass_parameters(model) * rows / seconds};
}

CostModel move_costs(const Description& model, CostModel costs, Hardware from, Hardware to) {
  const CostModel before = ideal_costs(model, from);
  const CostModel after = ideal_costs(model, to);
  for (int i = 0; i < CostModel::kPoints; ++i) costs.curve[i] *= after.curve[i] / before.curve[i];
  for (double* time : {&costs.per_cached, &costs.encoder_start}) *time *= from.bandwidth / to.bandwidth;
  for (double* time : {&costs.per_attended, &costs.encoder_per_token}) *time *= from.compute / to.compute;
  return costs;
}

}  // namespace brinco::plan
