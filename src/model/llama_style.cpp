#include "model/llama_style.h"

#include "base/fail.h"

namespace brinco {

ConfigValues with_defaults(ConfigValues config, const std::map<std::string, ConfigValues::Value>& defaults) {
  config.values.insert(defaults.begin(), defaults.end());
  return config;
}

ModelShape read_llama_shape(const ConfigValues& config) {
  ModelShape shape;
  shape.layers = config.count("num_hidden_layers", {}, kMaxLayers);
  shape.width = config.count("hidden_size", {}, kMaxWidth);
  shape.feed_forward = config.count("intermediate_size", {}, kMaxWidth);
  shape.heads = config.count("num_attention_heads", {}, kMaxHeads);
  shape.kv_heads = config.count("num_key_value_heads", shape.heads, kMaxHeads);
  shape.head_dim = config.count("head_dim", shape.width / shape.heads, kMaxHeadDim);
  shape.vocab = config.count("vocab_size", {}, kMaxVocab);
  shape.context = config.count("max_position_embeddings");
  if (shape.heads % shape.kv_heads != 0) config.refuse("num_key_value_heads", "must divide num_attention_heads");
  if (shape.head_dim % 2 != 0) config.refuse("head_dim", "must be even");
  return shape;
}

int read_window(const ConfigValues& config, int layer, bool slides) {
  const std::string key = cat("layer_types.", layer);
  const std::string kind = config.text(key, slides ? "sliding_attention" : "full_attention");
  if (kind == "full_attention") return 0;
  if (kind != "sliding_attention") config.refuse(key, cat("\"", kind, "\" is not supported"));
  return config.count("sliding_window", 4096);
}

TensorScope TensorScope::layer(int number) const {
  return {weights, cat(prefix, "layers.", number, "."), epsilon, norm_offset};
}

Norm TensorScope::rms_norm(const std::string& name, int width) const {
  std::vector<float> weight = weights.values(prefix + name + ".weight", {width});
  for (float& value : weight) value += norm_offset;
  return {.weight = weights.buffer(weight), .width = width, .epsilon = epsilon};
}

Linear TensorScope::linear(std::vector<Weights::Part> parts, int inputs, bool bias) const {
  for (Weights::Part& part : parts) part.name.insert(0, prefix);
  return weights.linear(parts, inputs, bias);
}

}  // namespace brinco
