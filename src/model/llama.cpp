// Llama, and the families that differ from it only in options: Mistral, Qwen2 and Qwen3. Defaults are transformers'.
#include <cmath>

#include "model/families.h"
#include "model/llama_style.h"

namespace brinco {
namespace {

ModelShape read_shape(const ConfigValues& config, const std::string& type) {
  const double context = type == "llama" ? 2048 : (type == "mistral" ? 131072 : 32768);
  ConfigValues full = with_defaults(config, {{"max_position_embeddings", context}});
  if (type == "qwen3" && !config.has("head_dim")) full.values["head_dim"] = 128.0;
  return read_llama_shape(full);
}

int window_of(const ConfigValues& config, const std::string& type, int layer) {
  if (type == "llama" || config.is_null("sliding_window")) return 0;
  if (type != "mistral" && !config.flag("use_sliding_window", false)) return 0;
  return read_window(config, layer, type == "mistral" || layer >= config.number("max_window_layers", 28));
}

}  // namespace

std::unique_ptr<Model> load_llama(const ConfigValues& config, Weights& weights) {
  const std::string type = config.text("model_type");
  auto model = std::make_unique<Transformer>();
  ModelShape& shape = model->sizes = read_shape(config, type);
  shape.context = model->ropes.emplace_back(config, shape.head_dim, shape.context).context();
  model->activation = read_activation(config, "hidden_act", "silu");
  model->gated = true;
  const bool out_bias = (type == "llama" || type == "qwen3") && config.flag("attention_bias", false);
  const bool projection_bias = out_bias || type == "qwen2";
  const bool mlp_bias = type == "llama" && config.flag("mlp_bias", false);

  const TensorScope root{weights, weights.has("norm.weight") ? "" : "model.",
                         read_epsilon(config, "rms_norm_eps", 1e-6)};
  const int queries = shape.heads * shape.head_dim;
  const int keys = shape.kv_heads * shape.head_dim;
  for (int i = 0; i < shape.layers; ++i) {
    const TensorScope in = root.layer(i);
    Layer& layer = model->layers.emplace_back();
    layer.attention = {i, 1 / std::sqrt(static_cast<float>(shape.head_dim)), window_of(config, type, i)};
    layer.attention_norm = in.rms_norm("input_layernorm", shape.width);
    layer.projections =
        in.linear({{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}}, shape.width,
                  projection_bias);
    if (type == "qwen3") {
      layer.query_norm = in.rms_norm("self_attn.q_norm", shape.head_dim);
      layer.key_norm = in.rms_norm("self_attn.k_norm", shape.head_dim);
    }
    layer.attention_out = in.linear({{"self_attn.o_proj", shape.width}}, queries, out_bias);
    layer.feed_forward_norm = in.rms_norm("post_attention_layernorm", shape.width);
    layer.up =
        in.linear({{"mlp.gate_proj", shape.feed_forward}, {"mlp.up_proj", shape.feed_forward}}, shape.width, mlp_bias);
    layer.down = in.linear({{"mlp.down_proj", shape.width}}, shape.feed_forward, mlp_bias);
  }
  model->final_norm = root.rms_norm("norm", shape.width);
  model->load_embeddings(weights, root.prefix + "embed_tokens.weight", "lm_head.weight",
                         config.flag("tie_word_embeddings", false));
  return model;
}

}  // namespace brinco
