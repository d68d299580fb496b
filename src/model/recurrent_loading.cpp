#include "model/recurrent_loading.h"

#include <algorithm>
#include <cmath>

#include "base/config_keys.h"
#include "base/fail.h"
#include "base/math.h"

namespace brinco {
namespace {

// Qwen3-Next keeps several projections in one tensor, key head by key head. `rows` are those of each for one key head.
void add_by_key_head(std::vector<Weights::Part>& parts, const char* name, int key_heads, const std::vector<int>& rows) {
  RowSlice slice;
  for (const int count : rows) slice.period += count;
  for (const int count : rows) {
    slice.count = count;
    parts.push_back({name, key_heads * count, slice});
    slice.first += count;
  }
}

// GGUF files may hold two projections one below the other.
Linear load_delta_net_input(const TensorScope& module, const DeltaSizes& sizes, int channels, int width) {
  const int heads_per_key = sizes.heads_per_key();
  const int values_per_key = heads_per_key * sizes.value_dim;
  std::vector<Weights::Part> parts;
  if (module.has("in_proj_qkvz.weight")) {
    add_by_key_head(parts, "in_proj_qkvz", sizes.key_heads,
                    {sizes.key_dim, sizes.key_dim, values_per_key, values_per_key});
  } else if (module.has("in_proj_qkv_z.weight")) {
    parts.push_back({"in_proj_qkv_z", channels + sizes.value_width()});
  } else {
    parts.insert(parts.end(), {{"in_proj_qkv", channels}, {"in_proj_z", sizes.value_width()}});
  }
  if (module.has("in_proj_ba.weight")) {
    add_by_key_head(parts, "in_proj_ba", sizes.key_heads, {heads_per_key, heads_per_key});
  } else if (module.has("in_proj_b_a.weight")) {
    parts.push_back({"in_proj_b_a", 2 * sizes.value_heads});
  } else {
    parts.insert(parts.end(), {{"in_proj_b", sizes.value_heads}, {"in_proj_a", sizes.value_heads}});
  }
  return module.linear(parts, width);
}

// A GGUF file holds the rates themselves.
std::vector<float> load_decay_rates(const TensorScope& module, int heads) {
  if (module.has("A")) return module.values("A", heads);
  std::vector<float> rates = module.values("A_log", heads);
  for (float& rate : rates) rate = -exp_f32(rate);
  return rates;
}

// x / sqrt(x . x + 1e-6), written as an RMS norm.
Norm unit_length_norm(Weights& weights, int width) {
  const auto count = static_cast<float>(width);
  return {.weight = weights.buffer(std::vector<float>(width, 1 / std::sqrt(count))),
          .width = width,
          .epsilon = 1e-6F / count};
}

}  // namespace

std::vector<bool> read_recurrent_layers(const ConfigValues& config, const std::string& recurrent_type,
                                        std::vector<bool> usual) {
  std::vector<bool> recurrent = std::move(usual);
  for (std::size_t layer = 0; config.has("layer_types.0") && layer < recurrent.size(); ++layer) {
    const std::string key = cat("layer_types.", layer);
    const std::string type = config.text(key);
    if (type != recurrent_type && type != "full_attention") config.refuse(key, cat('"', type, "\" is not supported"));
    recurrent[layer] = type == recurrent_type;
  }
  if (std::ranges::count(recurrent, false) == 0) config.refuse("layer_types", "must have a layer with attention");
  return recurrent;
}

int read_taps(const ConfigValues& config, const std::string& key, int fallback) {
  const int taps = config.count(key, fallback, kMaxTaps);
  if (taps == 1) config.refuse(key, "must be above 1");
  return taps;
}

Convolution load_convolution(const TensorScope& module, int channels, int taps, Activation activation, bool bias) {
  const std::vector<float> stored = module.weights.values(module.prefix + "weight", {channels, 1, taps});
  std::vector<float> by_tap(stored.size());
  for (int channel = 0; channel < channels; ++channel) {
    for (int tap = 0; tap < taps; ++tap) by_tap[tap * channels + channel] = stored[channel * taps + tap];
  }
  Convolution convolution{.channels = channels, .taps = taps, .activation = activation};
  convolution.weights = module.weights.buffer(by_tap);
  if (bias) convolution.bias = module.weights.buffer(module.values("bias", channels));
  return convolution;
}

DeltaNetSettings read_delta_net(const ConfigValues& config, int width, Activation activation) {
  const DeltaSizes sizes{.key_heads = config.count("linear_num_key_heads", 16, kMaxHeads),
                         .value_heads = config.count("linear_num_value_heads", 32, kMaxHeads),
                         .key_dim = config.count("linear_key_head_dim", 128, kMaxStateKeyDim),
                         .value_dim = config.count("linear_value_head_dim", 128, kMaxHeadDim),
                         .cycles_keys = config.flag(kValueHeadsCycleKeys, false)};
  if (sizes.value_heads % sizes.key_heads != 0) {
    config.refuse("linear_num_key_heads", "must divide linear_num_value_heads");
  }
  return {sizes, width, read_taps(config, "linear_conv_kernel_dim", 4), activation};
}

std::unique_ptr<Mixer> load_delta_net(TensorScope module, const DeltaNetSettings& settings) {
  const DeltaSizes& sizes = settings.sizes;
  const int channels = 2 * sizes.key_width() + sizes.value_width();
  Weights& weights = module.weights;
  module.norm_offset = 0;  // unlike the other norms of these families, this one multiplies by its weights alone
  GatedDeltaNet::Spec spec;
  spec.input = load_delta_net_input(module, sizes, channels, settings.width);
  spec.convolution =
      load_convolution(module.nested("conv1d"), channels, settings.taps, settings.activation, /*bias=*/false);
  spec.unit_length = unit_length_norm(weights, sizes.key_dim);
  spec.rule = {.sizes = sizes,
               .scale = 1 / std::sqrt(static_cast<float>(sizes.key_dim)),
               .step_biases = weights.buffer(module.values("dt_bias", sizes.value_heads)),
               .decay_rates = weights.buffer(load_decay_rates(module, sizes.value_heads))};
  spec.result_norm = module.rms_norm("norm", sizes.value_dim);
  spec.output = module.linear({{"out_proj", settings.width}}, sizes.value_width());
  return std::make_unique<GatedDeltaNet>(std::move(spec));
}

}  // namespace brinco
