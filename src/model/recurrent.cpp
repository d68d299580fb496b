#include "model/recurrent.h"

namespace brinco {
namespace {

constexpr int kInputsBuffer = 0;
constexpr int kConvolvedBuffer = 1;
constexpr int kResultsBuffer = 2;

template <typename Sizes>
CacheLayer declare_state(PartNeeds& needs, const Sizes& sizes) {
  return needs.cache_layer(
      {.kind = CacheKind::kState, .state_floats = sizes.state_floats(), .log_floats = sizes.log_floats()});
}

PartWork work_around(const Linear& input, const Convolution& convolution, const Linear& output) {
  return {.row_parameters = input.parameters() + output.parameters(),
          .output_parameters = output.parameters(),
          .state_operations = 2.0 * convolution.taps * convolution.channels};
}

}  // namespace

void GatedDeltaNet::declare(PartNeeds& needs) {
  needs.scratch({spec_.input.outputs, spec_.convolution.channels, spec_.output.inputs});
  convolution_cache_ = declare_state(needs, spec_.convolution);
  rule_cache_ = declare_state(needs, spec_.rule.sizes);
}

PartWork GatedDeltaNet::work() const {
  // The decay, and a multiply and an add each for the update, the key's reading and the query's.
  constexpr double kOperationsPerValue = 7;
  PartWork work = work_around(spec_.input, spec_.convolution, spec_.output);
  work.state_operations += kOperationsPerValue * spec_.rule.sizes.state_floats();
  return work;
}

void GatedDeltaNet::store(const ForwardPass& pass, Rows in) const {
  const DeltaSizes& sizes = spec_.rule.sizes;
  const int channels = spec_.convolution.channels;
  const Rows projected = pass.workspace.scratch(kInputsBuffer, in.count, spec_.input.outputs);
  const Rows convolved = pass.workspace.scratch(kConvolvedBuffer, in.count, channels);
  const Rows results = pass.workspace.scratch(kResultsBuffer, in.count, sizes.value_width());
  const Rows queries_and_keys = convolved.columns(0, 2 * sizes.key_width());
  const int first_strength = channels + sizes.value_width();
  const DeltaInputs inputs{.queries = convolved.columns(0, sizes.key_width()),
                           .keys = convolved.columns(sizes.key_width(), sizes.key_width()),
                           .values = convolved.columns(queries_and_keys.width, sizes.value_width()),
                           .strengths = projected.columns(first_strength, sizes.value_heads),
                           .steps = projected.columns(first_strength + sizes.value_heads, sizes.value_heads)};

  spec_.input.apply(pass.backend, in, projected, Write::kReplace);
  pass.backend.convolve(spec_.convolution, projected.columns(0, channels), pass.batch,
                        pass.cache.state(convolution_cache_), convolved);
  pass.backend.normalise(spec_.unit_length, queries_and_keys, queries_and_keys);
  pass.backend.run_delta_rule(spec_.rule, inputs, pass.batch, pass.cache.state(rule_cache_), results);
}

Rows GatedDeltaNet::mix(const ForwardPass& pass, Rows in) const {
  const Rows results = pass.workspace.scratch(kResultsBuffer, in.count, spec_.output.inputs);
  const Rows projected = pass.workspace.scratch(kInputsBuffer, in.count, spec_.input.outputs);
  const Rows gates = projected.columns(spec_.convolution.channels, results.width);
  pass.backend.normalise(spec_.result_norm, results, results);
  pass.backend.activate(Activation::kSilu, gates, &results);
  return gates;
}

void GatedDeltaNet::project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const {
  spec_.output.apply(pass.backend, mixed, out, write);
}

void GatedConvolution::declare(PartNeeds& needs) {
  needs.scratch({spec_.input.outputs, spec_.convolution.channels});
  cache_ = declare_state(needs, spec_.convolution);
}

PartWork GatedConvolution::work() const { return work_around(spec_.input, spec_.convolution, spec_.output); }

void GatedConvolution::store(const ForwardPass& pass, Rows in) const {
  const int channels = spec_.convolution.channels;
  const Rows projected = pass.workspace.scratch(kInputsBuffer, in.count, spec_.input.outputs);
  const Rows before = projected.columns(0, channels);
  const Rows x = projected.columns(2 * channels, channels);
  spec_.input.apply(pass.backend, in, projected, Write::kReplace);
  pass.backend.activate(Activation::kIdentity, x, &before);
  pass.backend.convolve(spec_.convolution, x, pass.batch, pass.cache.state(cache_),
                        pass.workspace.scratch(kConvolvedBuffer, in.count, channels));
}

Rows GatedConvolution::mix(const ForwardPass& pass, Rows in) const {
  const int channels = spec_.convolution.channels;
  const Rows after = pass.workspace.scratch(kInputsBuffer, in.count, spec_.input.outputs).columns(channels, channels);
  const Rows convolved = pass.workspace.scratch(kConvolvedBuffer, in.count, channels);
  pass.backend.activate(Activation::kIdentity, convolved, &after);
  return convolved;
}

void GatedConvolution::project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const {
  spec_.output.apply(pass.backend, mixed, out, write);
}

}  // namespace brinco
