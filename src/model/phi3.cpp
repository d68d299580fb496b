// Phi-3, Phi-3.5 and Phi-4: Llama with fused projections, and rope that may turn only part of a head.
#include <cmath>

#include "model/families.h"
#include "model/llama_style.h"

namespace brinco {

std::unique_ptr<Model> load_phi3(const ConfigValues& config, Weights& weights) {
  for (const char* key : {"attention_bias", "mlp_bias", "lm_head_bias"}) {
    if (config.flag(key, false)) config.refuse(key, "is not supported");
  }
  auto model = std::make_unique<Transformer>();
  ModelShape& shape = model->sizes = read_llama_shape(with_defaults(config, {{"max_position_embeddings", 4096.0}}));
  shape.context = model->ropes.emplace_back(config, shape.head_dim, shape.context, RopeKeys{.partial = true}).context();
  model->activation = read_activation(config, "hidden_act", "silu");
  model->gated = true;
  const int window = config.has("sliding_window") ? config.count("sliding_window") : 0;

  const TensorScope root{weights, weights.has("norm.weight") ? "" : "model.",
                         read_epsilon(config, "rms_norm_eps", 1e-5)};
  for (int i = 0; i < shape.layers; ++i) {
    const TensorScope in = root.layer(i);
    Layer& layer = model->layers.emplace_back();
    layer.attention = {i, 1 / std::sqrt(static_cast<float>(shape.head_dim)), window};
    layer.attention_norm = in.rms_norm("input_layernorm", shape.width);
    layer.projections =
        in.linear({{"self_attn.qkv_proj", (shape.heads + 2 * shape.kv_heads) * shape.head_dim}}, shape.width);
    layer.attention_out = in.linear({{"self_attn.o_proj", shape.width}}, shape.heads * shape.head_dim);
    layer.feed_forward_norm = in.rms_norm("post_attention_layernorm", shape.width);
    layer.up = in.linear({{"mlp.gate_up_proj", 2 * shape.feed_forward}}, shape.width);
    layer.down = in.linear({{"mlp.down_proj", shape.width}}, shape.feed_forward);
  }
  model->final_norm = root.rms_norm("norm", shape.width);
  model->load_embeddings(weights, root.prefix + "embed_tokens.weight", "lm_head.weight",
                         config.flag("tie_word_embeddings", false));
  return model;
}

}  // namespace brinco
