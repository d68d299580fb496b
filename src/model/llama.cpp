// Llama, and the families that differ from it only in options: Mistral, Qwen2 and Qwen3. Defaults are transformers'.
#include <cmath>

#include "base/fail.h"
#include "model/families.h"
#include "model/transformer.h"

namespace brinco {
namespace {

ModelShape read_shape(const ConfigValues& config, const std::string& type) {
  ModelShape shape;
  shape.layers = config.count("num_hidden_layers", {}, kMaxLayers);
  shape.width = config.count("hidden_size", {}, kMaxWidth);
  shape.feed_forward = config.count("intermediate_size", {}, kMaxWidth);
  shape.heads = config.count("num_attention_heads", {}, kMaxHeads);
  shape.kv_heads = config.count("num_key_value_heads", shape.heads, kMaxHeads);
  shape.head_dim = config.count("head_dim", type == "qwen3" ? 128 : shape.width / shape.heads, kMaxHeadDim);
  shape.vocab = config.count("vocab_size", {}, kMaxVocab);
  shape.context =
      config.count("max_position_embeddings", type == "llama" ? 2048 : (type == "mistral" ? 131072 : 32768));
  if (shape.heads % shape.kv_heads != 0) config.refuse("num_key_value_heads", "must divide num_attention_heads");
  if (shape.head_dim % 2 != 0) config.refuse("head_dim", "must be even");
  return shape;
}

int read_window(const ConfigValues& config, const std::string& type, int layer) {
  if (type == "llama" || config.is_null("sliding_window")) return 0;
  if (type != "mistral" && !config.flag("use_sliding_window", false)) return 0;
  const bool by_default = type == "mistral" || layer >= config.number("max_window_layers", 28);
  const std::string key = cat("layer_types.", layer);
  const std::string kind = config.text(key, by_default ? "sliding_attention" : "full_attention");
  if (kind == "full_attention") return 0;
  if (kind != "sliding_attention") config.refuse(key, cat("\"", kind, "\" is not supported"));
  return config.count("sliding_window", 4096);
}

}  // namespace

std::unique_ptr<Model> load_llama(const ConfigValues& config, Weights& weights) {
  const std::string type = config.text("model_type");
  auto model = std::make_unique<Transformer>();
  ModelShape& shape = model->sizes = read_shape(config, type);
  shape.context = model->rope.emplace(config, shape.head_dim, shape.context).context();
  model->activation = read_activation(config, "hidden_act", "silu");
  model->gated = true;
  const float epsilon = read_epsilon(config, "rms_norm_eps", 1e-6);
  const bool out_bias = (type == "llama" || type == "qwen3") && config.flag("attention_bias", false);
  const bool projection_bias = out_bias || type == "qwen2";
  const bool mlp_bias = type == "llama" && config.flag("mlp_bias", false);

  const std::string root = weights.has("norm.weight") ? "" : "model.";
  std::string prefix;
  const auto norm = [&](const std::string& name, int width) {
    return Norm{.weight = weights.vector({{prefix + name + ".weight", width}}), .width = width, .epsilon = epsilon};
  };
  const auto linear = [&](std::vector<Weights::Part> parts, int inputs, bool bias) {
    for (Weights::Part& part : parts) part.name.insert(0, prefix);
    return weights.linear(parts, inputs, bias);
  };

  const int queries = shape.heads * shape.head_dim;
  const int keys = shape.kv_heads * shape.head_dim;
  for (int i = 0; i < shape.layers; ++i) {
    prefix = cat(root, "layers.", i, ".");
    Layer& layer = model->layers.emplace_back();
    layer.attention = {i, 1 / std::sqrt(static_cast<float>(shape.head_dim)), read_window(config, type, i)};
    layer.attention_norm = norm("input_layernorm", shape.width);
    layer.projections = linear({{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}},
                               shape.width, projection_bias);
    if (type == "qwen3") {
      layer.query_norm = norm("self_attn.q_norm", shape.head_dim);
      layer.key_norm = norm("self_attn.k_norm", shape.head_dim);
    }
    layer.attention_out = linear({{"self_attn.o_proj", shape.width}}, queries, out_bias);
    layer.feed_forward_norm = norm("post_attention_layernorm", shape.width);
    layer.up =
        linear({{"mlp.gate_proj", shape.feed_forward}, {"mlp.up_proj", shape.feed_forward}}, shape.width, mlp_bias);
    layer.down = linear({{"mlp.down_proj", shape.width}}, shape.feed_forward, mlp_bias);
  }
  prefix = root;
  model->final_norm = norm("norm", shape.width);
  model->load_embeddings(weights, root + "embed_tokens.weight", "lm_head.weight",
                         config.flag("tie_word_embeddings", false));
  return model;
}

}  // namespace brinco
