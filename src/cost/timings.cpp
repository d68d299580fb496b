#include "cost/timings.h"

#include <algorithm>
#include <cmath>

namespace brinco {
namespace {

// A timed cost of context is kept within this factor of what the model's work implies.
constexpr double kContextTolerance = 4;

// A machine's compute rate over its bandwidth, which limits how cheap an untimed row is taken to be. The usual figure
// is assumed until a pass has been timed with enough rows to show the cost of arithmetic on a processor.
constexpr int kRowsThatShowArithmetic = 16;
constexpr double kUsualOperationsPerByte = 12;
constexpr double kHighOperationsPerByte = 64;

// Each of the encoder's two costs gets at least this share of its time. CostTracker could never correct a cost of zero.
constexpr double kMinEncoderShare = 0.02;

// Isotonic regression: averages neighbouring points until more rows never cost less.
void make_rising(PassCurve& curve) {
  std::vector<std::pair<double, int>> pools;  // mean and count
  for (const auto& [rows, seconds] : curve) {
    pools.emplace_back(seconds, 1);
    while (pools.size() > 1 && pools[pools.size() - 2].first > pools.back().first) {
      const auto [mean, count] = pools.back();
      pools.pop_back();
      auto& [before, counted] = pools.back();
      before = (before * counted + mean * count) / (counted + count);
      counted += count;
    }
  }
  auto point = curve.begin();
  for (const auto& [mean, count] : pools) {
    for (int i = 0; i < count; ++i) (point++)->second = mean;
  }
}

// What each row adds beyond the last timed point. The curve may be convex or concave, so it goes on at the slope of its
// last doubling. That is kept between the time of a row's arithmetic and the mean cost of the rows so far.
double slope_beyond(const PassCurve& timed, double min_slope) {
  const auto [last_rows, last] = *timed.rbegin();
  const auto [earlier_rows, earlier] = *std::prev(timed.upper_bound(last_rows / 2));
  const double slope = (last - earlier) / (last_rows - earlier_rows);
  return std::min(std::max(slope, min_slope), last / last_rows);
}

CostModel::Curve complete_curve(const PassCurve& timed, const ModelSize& model) {
  const double bandwidth = model.pass_bytes() / timed.at(1);
  if (timed.size() == 1) {
    CostModel ideal = ideal_costs(model, {bandwidth, kUsualOperationsPerByte * bandwidth});
    ideal.scale(timed.at(1) / ideal.curve[0]);
    return ideal.curve;
  }
  const bool arithmetic_seen = timed.rbegin()->first >= kRowsThatShowArithmetic;
  const double compute = bandwidth * (arithmetic_seen ? kHighOperationsPerByte : kUsualOperationsPerByte);
  const double last_slope = slope_beyond(timed, model.row_operations() / compute);
  CostModel::Curve curve;
  for (int i = 0; i < CostModel::kPoints; ++i) {
    const auto above = timed.upper_bound(CostModel::kRows[i]);
    const auto [low_rows, low] = *std::prev(above);
    const double slope = above == timed.end() ? last_slope : (above->second - low) / (above->first - low_rows);
    curve[i] = low + slope * (CostModel::kRows[i] - low_rows);
  }
  return curve;
}

// Takes the costs of context that are in `costs` out of the timings.
CostModel::Curve fit_curve(const Timings& timings, const CostModel& costs, const ModelSize& model) {
  const auto without_context = [&](const Samples& samples) {
    const double seconds = median(samples.seconds);
    const double context = costs.per_cached * samples.load.cached + costs.per_attended * samples.load.attended;
    return std::max(seconds / kContextTolerance, seconds - context);
  };
  PassCurve timed;
  for (const auto& [rows, samples] : timings.steps) timed[rows] = without_context(samples);
  for (const auto& [rows, samples] : timings.prefills) {
    const double without_logits = without_context(samples) - costs.output_share * timed.at(1);
    timed.try_emplace(rows, std::max(timed.at(1), without_logits / (1 - costs.output_share)));
  }
  make_rising(timed);
  return complete_curve(timed, model);
}

double seconds_per_key(const ContextSamples& samples) {
  std::vector<double> extra = samples.with.seconds;
  for (std::size_t i = 0; i < extra.size(); ++i) extra[i] -= samples.without.seconds[i];
  return median(extra) / samples.with.load.cached;
}

// With one row for each sequence, a key is fetched once and multiplied once. With many rows of one sequence, it is
// fetched once and multiplied by every row. The two timings thus separate the two costs.
void fit_context(const Timings& timings, CostModel& costs) {
  const auto near = [](double timed, double ideal) {
    return std::clamp(timed, ideal / kContextTolerance, ideal * kContextTolerance);
  };
  double one_row = costs.per_cached + costs.per_attended;
  if (!timings.many_sequences.with.seconds.empty()) one_row = near(seconds_per_key(timings.many_sequences), one_row);
  if (const ContextSamples& many_rows = timings.one_sequence; !many_rows.with.seconds.empty()) {
    const double per_further_row = (seconds_per_key(many_rows) - one_row) / (many_rows.with.load.rows - 1);
    costs.per_attended = near(per_further_row, costs.per_attended);
  }
  costs.per_cached = std::max(one_row - costs.per_attended, costs.per_cached / kContextTolerance);
}

// A line through the shortest source and the longest.
void fit_encoder(const std::map<int, Samples>& sources, CostModel& costs) {
  if (sources.size() < 2) return;
  const auto& [short_tokens, short_source] = *sources.begin();
  const auto& [long_tokens, long_source] = *sources.rbegin();
  const double seconds = median(long_source.seconds);
  const double slope = (seconds - median(short_source.seconds)) / (long_tokens - short_tokens);
  const double tokens_share = std::clamp(slope * long_tokens / seconds, kMinEncoderShare, 1 - kMinEncoderShare);
  costs.encoder_per_token = tokens_share * seconds / long_tokens;
  costs.encoder_start = (1 - tokens_share) * seconds;
}

}  // namespace

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::sort(values.begin(), values.end());
  return values.size() == 2 ? values[0] : (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

CostModel Timings::fit(const ModelSize& model) const {
  // A first curve, with context still in it, gives the machine's rates. Those give a prior for all the other costs.
  const CostModel free_context{.output_share = model.work.skipped_parameters / model.work.row_parameters};
  CostModel costs = ideal_costs(model, reached_rates(model, fit_curve(*this, free_context, model)));
  fit_context(*this, costs);
  costs.curve = fit_curve(*this, costs, model);
  fit_encoder(sources, costs);
  costs.per_choice = median(choices);
  return costs;
}

double Timings::noise() const {
  // For normal noise: a standard deviation over a median absolute deviation, and a median's error over a mean's.
  constexpr double kDeviationToError = 1.48 * 1.25;
  std::vector<double> deviations;
  for (const auto& [rows, samples] : steps) {
    const double middle = median(samples.seconds);
    for (const double seconds : samples.seconds) {
      if (seconds != middle) deviations.push_back(std::abs(seconds / middle - 1) / std::sqrt(samples.seconds.size()));
    }
  }
  return kDeviationToError * median(deviations);
}

void Timings::keep_fastest() {
  for (std::map<int, Samples>* group : {&steps, &prefills, &sources}) {
    for (auto& [rows, samples] : *group) samples.seconds = {std::ranges::min(samples.seconds)};
  }
}

}  // namespace brinco
