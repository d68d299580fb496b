#include "backend/recurrence.h"

#include <algorithm>

#include "backend/arithmetic.h"
#include "backend/host_backend.h"

namespace brinco {
namespace {

float softplus(float x) {
  constexpr float kLinearFrom = 20;  // as in PyTorch
  return x <= kLinearFrom ? static_cast<float>(log_f64(1.0 + exp_f32(x))) : x;
}

float dot_on_lanes(const float* a, const float* b, int count) {
  float lanes[kSumLanes] = {};
  for (int first = 0; first < count; first += kSumLanes) {
    const int taken = std::min(kSumLanes, count - first);
    for (int i = 0; i < taken; ++i) lanes[i] += a[first + i] * b[first + i];
  }
  return fold_lanes(lanes);
}

}  // namespace

DeltaToken delta_token(const DeltaRule& rule, const DeltaInputs& inputs, int row, int head) {
  const DeltaSizes& sizes = rule.sizes;
  const int key_column = sizes.key_head_of(head) * sizes.key_dim;
  const float* query = HostBackend::data(inputs.queries, row) + key_column;
  const float* key = HostBackend::data(inputs.keys, row) + key_column;
  const float step = HostBackend::data(inputs.steps, row)[head] + HostBackend::data(rule.step_biases.get())[head];
  return {.query = query,
          .key = key,
          .value = HostBackend::data(inputs.values, row) + head * sizes.value_dim,
          .decay = exp_f32(HostBackend::data(rule.decay_rates.get())[head] * softplus(step)),
          .strength = activation_of(Activation::kSigmoid, HostBackend::data(inputs.strengths, row)[head]),
          .overlap = dot_on_lanes(query, key, sizes.key_dim)};
}

float* open_state(const StateView& view, const StateStep& step, std::size_t first, std::size_t count) {
  float* state = HostBackend::data(view.slots[step.slot].get()) + view.state_offset + first;
  if (step.empty) std::fill_n(state, count, 0.0F);
  return state;
}

float* log_entry(const StateView& view, int log_row) { return HostBackend::data(view.log) + view.log_row(log_row); }

}  // namespace brinco
