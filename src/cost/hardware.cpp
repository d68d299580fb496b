#include "cost/hardware.h"

#include <cmath>
#include <cstring>

#include "cost/timings.h"

namespace brinco {
namespace {

// Attention runs in floats, which is slower than the arithmetic of quantised weights.
constexpr double kAttentionSlowdown = 1.5;

// Consecutive tokens favour the same experts: n of them touch about as many as n^0.7 tokens that choose at random. That
// is within 5% of what granite-3.1-1b-a400m does with 2 to 32 tokens of its own replies.
constexpr double kRoutingExponent = 0.7;

// A smooth maximum. Reading and arithmetic overlap, but not perfectly where they take about equally long.
double overlapped(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

// Filled with a byte that reads as an ordinary number in every type, and as a block's scale.
class FilledTensor final : public Tensor {
 public:
  void read(std::size_t /*first*/, std::size_t count, void* out) const override {
    std::memset(out, 0x2c, stored_bytes(type, count));
  }
};

}  // namespace

double ModelSize::pass_bytes(int rows) const {
  double read = work.row_parameters;
  if (work.has_experts()) {
    const double missed_by_one = work.unchosen_parameters / (work.expert_parameters + work.unchosen_parameters);
    const double further_independent_rows = std::pow(rows, kRoutingExponent) - 1;
    read += work.unchosen_parameters * (1 - std::pow(missed_by_one, further_independent_rows));
  }
  const double matrix_bytes = static_cast<double>(weight_bytes) - work.lookup_bytes;
  const double matrix_parameters = static_cast<double>(parameters) - work.lookup_parameters;
  if (expert_bytes == 0) return matrix_bytes * read / matrix_parameters;
  const double in_experts = work.expert_parameters + work.unchosen_parameters;
  const double read_outside = work.row_parameters - work.expert_parameters;
  return static_cast<double>(expert_bytes) * (read - read_outside) / in_experts +
         (matrix_bytes - static_cast<double>(expert_bytes)) * read_outside / (matrix_parameters - in_experts);
}

// Like attention, a recurrence runs in floats whatever the weights' format.
double ModelSize::row_operations() const {
  return 2 * work.row_parameters + kAttentionSlowdown * work.state_operations;
}

CostModel ideal_costs(const ModelSize& model, Hardware hardware) {
  const ModelWork& work = model.work;
  const auto reading = [&](int rows) { return model.pass_bytes(rows) / hardware.bandwidth; };
  CostModel costs;
  for (int i = 0; i < CostModel::kPoints; ++i) {
    const int rows = CostModel::kRows[i];
    costs.curve[i] = overlapped(reading(rows), model.row_operations() * rows / hardware.compute);
  }
  costs.output_share = work.skipped_parameters / work.row_parameters;
  costs.per_cached = static_cast<double>(work.cache_bytes_per_token) / hardware.bandwidth;
  costs.per_attended = kAttentionSlowdown * work.attention_operations / hardware.compute;
  costs.encoder_start = reading(1) * work.encoder_parameters / work.row_parameters;
  costs.encoder_per_token = 2 * work.encoder_parameters / hardware.compute;
  return costs;
}

Hardware reached_rates(const ModelSize& model, const CostModel::Curve& curve) {
  return {model.pass_bytes() / curve.front(), model.row_operations() * CostModel::kRows.back() / curve.back()};
}

CostModel convert_costs(const ModelSize& model, CostModel costs, Hardware from, Hardware to) {
  const CostModel before = ideal_costs(model, from);
  const CostModel after = ideal_costs(model, to);
  for (int i = 0; i < CostModel::kPoints; ++i) costs.curve[i] *= after.curve[i] / before.curve[i];
  for (double* time : {&costs.per_cached, &costs.encoder_start}) *time *= from.bandwidth / to.bandwidth;
  for (double* time : {&costs.per_attended, &costs.encoder_per_token}) *time *= from.compute / to.compute;
  return costs;
}

Hardware measure_hardware(Backend& backend, DType format, const Clock& clock) {
  constexpr std::size_t kBytes = std::size_t{256} << 20;  // more than a processor's caches hold
  constexpr int kInputs = 4096;
  constexpr int kRows = 64;
  constexpr int kRounds = 5;
  const auto outputs = static_cast<int>(kBytes / stored_bytes(format, kInputs));
  FilledTensor tensor;
  tensor.type = format;
  tensor.shape = {outputs, kInputs};
  const auto matrix = backend.load(tensor, format);
  const auto in = backend.allocate(std::size_t{kRows} * kInputs);
  const auto out = backend.allocate(std::size_t{kRows} * outputs);
  backend.expect_rows(kRows);
  backend.write(std::vector<float>(std::size_t{kRows} * kInputs, 1), *in);
  const auto time = [&](int rows) {
    const double start = clock.now();
    backend.multiply(*matrix, nullptr, {in.get(), rows, kInputs, kInputs}, {out.get(), rows, outputs, outputs},
                     Write::kReplace);
    backend.finish();
    return clock.now() - start;
  };
  std::vector<double> one_row;
  std::vector<double> many_rows;
  for (int round = 0; round < kRounds; ++round) {
    one_row.push_back(time(1));
    many_rows.push_back(time(kRows));
  }
  return {kBytes / median(one_row), 2.0 * outputs * kInputs * kRows / median(many_rows)};
}

}  // namespace brinco
