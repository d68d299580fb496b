#include "cost/cost_model.h"

#include <algorithm>
#include <sstream>

namespace brinco {
namespace {

// In the order in which they are serialised, after the curve.
constexpr std::array kScalars = {&CostModel::output_share, &CostModel::per_cached,    &CostModel::per_attended,
                                 &CostModel::per_choice,   &CostModel::encoder_start, &CostModel::encoder_per_token};

// A larger number in a file can only be damage.
constexpr double kMaxSeconds = 1e6;

}  // namespace

PassLoad load_of(const Batch& batch) {
  PassLoad load{.rows = batch.size(), .outputs = static_cast<int>(batch.outputs.size())};
  for (const Batch::Segment& segment : batch.segments) {
    load.cached += segment.source.size() + batch.positions[segment.first_row];
    for (const int position : std::span(batch.positions).subspan(segment.first_row, segment.rows)) {
      load.attended += segment.source.size() + position;
    }
  }
  return load;
}

CostModel CostModel::linear(double first_row, double per_row) {
  CostModel costs;
  for (int i = 0; i < kPoints; ++i) costs.curve[i] = first_row + per_row * (kRows[i] - 1);
  return costs;
}

int CostModel::nearest_point(int rows) {
  int point = 0;
  while (point + 1 < kPoints && 2 * rows >= kRows[point] + kRows[point + 1]) ++point;
  return point;
}

double CostModel::curve_at(int rows) const {
  if (rows <= 0) return 0;
  if (rows >= kRows.back()) return curve.back() * rows / kRows.back();
  int below = 0;
  while (kRows[below + 1] <= rows) ++below;
  const double part = static_cast<double>(rows - kRows[below]) / (kRows[below + 1] - kRows[below]);
  return curve[below] + part * (curve[below + 1] - curve[below]);
}

double CostModel::seconds(const PassLoad& load) const {
  const double all_rows = curve_at(load.rows);
  const double skipped = load.outputs == load.rows ? 0 : output_share * (all_rows - curve_at(load.outputs));
  return all_rows - skipped + per_cached * load.cached + per_attended * load.attended;
}

double CostModel::step_seconds(int rows, int context) const {
  PassLoad load;
  load.add(rows, context);
  return seconds(load);
}

double CostModel::prefill_seconds(int tokens, int context) const {
  if (context <= 0 && encoding_seconds(tokens) > 0) return encoding_seconds(tokens);
  // Context costs are linear, so the full passes cost as many times the middle one.
  const int full_passes = tokens / kRows.back();
  const int last_rows = tokens % kRows.back();
  PassLoad middle;
  middle.add(kRows.back(), context + (tokens - last_rows) / 2, 0);
  PassLoad last;
  if (last_rows > 0) last.add(last_rows, context + tokens - last_rows / 2, 0);
  return full_passes * seconds(middle) + seconds(last);
}

void CostModel::scale(double factor) {
  for (double& time : curve) time *= factor;
  for (double* time : {&per_cached, &per_attended, &encoder_start, &encoder_per_token}) *time *= factor;
}

std::string CostModel::serialise() const {
  std::ostringstream out;
  for (const double time : curve) out << time << ' ';
  for (const auto scalar : kScalars) out << this->*scalar << (scalar == kScalars.back() ? "" : " ");
  return out.str();
}

std::optional<CostModel> CostModel::parse(const std::string& text) {
  std::istringstream in(text);
  const auto read = [&](double& number) { return in >> number && number >= 0 && number < kMaxSeconds; };
  CostModel costs;
  for (double& time : costs.curve) {
    if (!read(time) || time == 0) return std::nullopt;
  }
  for (const auto scalar : kScalars) {
    if (!read(costs.*scalar)) return std::nullopt;
  }
  if (std::string rest; in >> rest || costs.output_share >= 1) return std::nullopt;
  return costs;
}

}  // namespace brinco
