#include "model/loading.h"

#include "base/fail.h"

namespace brinco {

ConfigValues with_defaults(ConfigValues config, const std::map<std::string, ConfigValues::Value>& defaults) {
  config.values.insert(defaults.begin(), defaults.end());
  return config;
}

Activation read_activation(const ConfigValues& config, const std::string& key, const std::string& fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::kGeluTanh;
  if (name == "relu") return Activation::kRelu;
  config.refuse(key, cat("\"", name, "\" is not supported; silu, gelu_new, gelu_pytorch_tanh and relu are"));
}

float read_epsilon(const ConfigValues& config, const std::string& key, double fallback) {
  const double epsilon = config.number(key, fallback);
  if (!(epsilon >= 0 && epsilon <= 1)) config.refuse(key, cat("must be from 0 to 1, not ", epsilon));
  return static_cast<float>(epsilon);
}

LlamaSizes read_llama_sizes(const ConfigValues& config) {
  LlamaSizes sizes;
  AttentionSizes& attention = sizes.attention;
  sizes.layers = config.count("num_hidden_layers", {}, kMaxLayers);
  sizes.width = config.count("hidden_size", {}, kMaxWidth);
  sizes.feed_forward = config.count("intermediate_size", {}, kMaxWidth);
  attention.heads = config.count("num_attention_heads", {}, kMaxHeads);
  attention.kv_heads = config.count("num_key_value_heads", attention.heads, kMaxHeads);
  attention.head_dim = config.count("head_dim", sizes.width / attention.heads, kMaxHeadDim);
  sizes.vocab = config.count("vocab_size", {}, kMaxVocab);
  sizes.context = config.count("max_position_embeddings");
  if (attention.heads % attention.kv_heads != 0)
    config.refuse("num_key_value_heads", "must divide num_attention_heads");
  if (attention.head_dim % 2 != 0) config.refuse("head_dim", "must be even");
  return sizes;
}

int read_window(const ConfigValues& config, int layer, bool slides) {
  const std::string key = cat("layer_types.", layer);
  const std::string kind = config.text(key, slides ? "sliding_attention" : "full_attention");
  if (kind == "full_attention") return 0;
  if (kind != "sliding_attention") config.refuse(key, cat("\"", kind, "\" is not supported"));
  return config.count("sliding_window", 4096);
}

Norm TensorScope::rms_norm(const std::string& name, int width, float scale) const {
  std::vector<float> weight = weights.values(prefix + name + ".weight", {width});
  for (float& value : weight) value = (value + norm_offset) * scale;
  return {.weight = weights.buffer(weight), .width = width, .epsilon = epsilon};
}

Linear TensorScope::linear(std::vector<Weights::Part> parts, int inputs, bool bias) const {
  for (Weights::Part& part : parts) part.name.insert(0, prefix);
  return weights.linear(parts, inputs, bias);
}

Linear TensorScope::llama_qkv(const AttentionSizes& sizes, int width, bool bias) const {
  return nested("self_attn")
      .linear({{"q_proj", sizes.query_width()}, {"k_proj", sizes.key_width()}, {"v_proj", sizes.key_width()}}, width,
              bias);
}

std::unique_ptr<FeedForward> TensorScope::llama_mlp(int width, int hidden, Activation activation, bool bias) const {
  DenseFeedForward::Spec mlp{.activation = activation, .gated = true};
  mlp.up = linear({{"mlp.gate_proj", hidden}, {"mlp.up_proj", hidden}}, width, bias);
  mlp.down = linear({{"mlp.down_proj", width}}, hidden, bias);
  return std::make_unique<DenseFeedForward>(std::move(mlp));
}

}  // namespace brinco
