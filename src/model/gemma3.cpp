// Gemma 3, or the text half of it: norms on both sides of each block, and sliding layers with a rope of their own.
#include <cmath>

#include "base/config_keys.h"
#include "base/fail.h"
#include "model/families.h"
#include "model/llama_style.h"

namespace brinco {
namespace {

// The multimodal checkpoints write down only what differs from transformers' defaults.
ConfigValues read_settings(const ConfigValues& file) {
  ConfigValues config = with_defaults(text_config(file), {{"vocab_size", 262208.0},
                                                          {"hidden_size", 2304.0},
                                                          {"intermediate_size", 9216.0},
                                                          {"num_hidden_layers", 26.0},
                                                          {"num_attention_heads", 8.0},
                                                          {"num_key_value_heads", 4.0},
                                                          {"head_dim", 256.0},
                                                          {"max_position_embeddings", 131072.0}});
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping", "rope_parameters.rope_type"}) {
    if (config.has(key)) config.refuse(key, "is not supported");
  }
  if (config.flag("use_bidirectional_attention", false))
    config.refuse("use_bidirectional_attention", "is not supported");
  return config;
}

// Where the multimodal checkpoints of old and new transformers, and the text ones, keep the decoder.
std::string find_root(const Weights& weights) {
  for (const char* root : {"language_model.model.", "model.language_model.", "language_model.", ""}) {
    if (weights.has(cat(root, "norm.weight"))) return root;
  }
  return "model.";
}

}  // namespace

std::unique_ptr<Model> load_gemma3(const ConfigValues& file, Weights& weights) {
  const ConfigValues config = read_settings(file);
  auto model = std::make_unique<Transformer>();
  ModelShape& shape = model->sizes = read_llama_shape(config);
  const RopeKeys global{.parameters = "rope_parameters.full_attention.", .usual_theta = 1e6};
  const RopeKeys local{
      .parameters = "rope_parameters.sliding_attention.", .scaling = "", .theta = "rope_local_base_freq"};
  shape.context = model->ropes.emplace_back(config, shape.head_dim, shape.context, global).context();
  model->ropes.emplace_back(config, shape.head_dim, shape.context, local);
  model->embedding_scale = std::sqrt(static_cast<float>(shape.width));
  model->activation = read_activation(config, "hidden_activation", "gelu_pytorch_tanh");
  model->gated = true;
  const float scale = 1 / std::sqrt(static_cast<float>(config.count("query_pre_attn_scalar", 256)));
  const int pattern = config.count("sliding_window_pattern", 6);
  const bool bias = config.flag("attention_bias", false);

  const TensorScope root{weights, find_root(weights), read_epsilon(config, "rms_norm_eps", 1e-6),
                         file.flag(kNormsIncludeOne, false) ? 0.0F : 1.0F};
  const int queries = shape.heads * shape.head_dim;
  const int keys = shape.kv_heads * shape.head_dim;
  for (int i = 0; i < shape.layers; ++i) {
    const TensorScope in = root.layer(i);
    Layer& layer = model->layers.emplace_back();
    layer.attention = {i, scale, read_window(config, i, (i + 1) % pattern != 0)};
    layer.rope = layer.attention.window > 0 ? 1 : 0;
    layer.attention_norm = in.rms_norm("input_layernorm", shape.width);
    layer.projections = in.linear(
        {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}}, shape.width, bias);
    layer.query_norm = in.rms_norm("self_attn.q_norm", shape.head_dim);
    layer.key_norm = in.rms_norm("self_attn.k_norm", shape.head_dim);
    layer.attention_out = in.linear({{"self_attn.o_proj", shape.width}}, queries, bias);
    layer.attention_out_norm = in.rms_norm("post_attention_layernorm", shape.width);
    layer.feed_forward_norm = in.rms_norm("pre_feedforward_layernorm", shape.width);
    layer.up = in.linear({{"mlp.gate_proj", shape.feed_forward}, {"mlp.up_proj", shape.feed_forward}}, shape.width);
    layer.down = in.linear({{"mlp.down_proj", shape.width}}, shape.feed_forward);
    layer.down_norm = in.rms_norm("post_feedforward_layernorm", shape.width);
  }
  model->final_norm = root.rms_norm("norm", shape.width);
  model->load_embeddings(weights, root.prefix + "embed_tokens.weight",
                         root.prefix == "language_model.model." ? "language_model.lm_head.weight" : "lm_head.weight",
                         file.flag("tie_word_embeddings", config.flag("tie_word_embeddings", true)));
  return model;
}

}  // namespace brinco
