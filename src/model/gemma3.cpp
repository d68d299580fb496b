// Gemma 3, or the text half of it: norms on both sides of each sublayer, and sliding layers with a rope of their own.
#include <cmath>

#include "base/config_keys.h"
#include "model/families.h"
#include "model/loading.h"

namespace brinco {
namespace {

// The multimodal checkpoints list only what differs from transformers' defaults.
ConfigValues read_gemma3_config(const ConfigValues& file) {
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

}  // namespace

std::unique_ptr<Model> load_gemma3(const ConfigValues& file, Weights& weights) {
  const ConfigValues config = read_gemma3_config(file);
  const LlamaSizes sizes = read_llama_sizes(config);
  const AttentionSizes& heads = sizes.attention;
  const Rope global(config, heads.head_dim, sizes.context,
                    {.parameters = "rope_parameters.full_attention.", .usual_theta = 1e6});
  const Rope local(
      config, heads.head_dim, global.context(),
      {.parameters = "rope_parameters.sliding_attention.", .scaling = "", .theta = "rope_local_base_freq"});
  TransformerSpec model{.width = sizes.width, .vocab = sizes.vocab, .context = global.context()};
  const RopeColumns global_columns = model.ropes.add(global);
  const RopeColumns local_columns = model.ropes.add(local);
  model.embedding_scale = std::sqrt(static_cast<float>(sizes.width));
  const Activation activation = read_activation(config, "hidden_activation", "gelu_pytorch_tanh");
  const float scale = 1 / std::sqrt(static_cast<float>(config.count("query_pre_attn_scalar", 256)));
  const int pattern = config.count("sliding_window_pattern", 6);
  const bool bias = config.flag("attention_bias", false);

  const TensorScope root{weights, find_text_root(weights), read_epsilon(config, "rms_norm_eps", 1e-6),
                         file.flag(kNormsIncludeOne, false) ? 0.0F : 1.0F};
  for (int i = 0; i < sizes.layers; ++i) {
    const TensorScope in = root.layer(i);
    const int window = read_window(config, i, (i + 1) % pattern != 0);
    Sublayer<Mixer> mixer{.input_norm = in.rms_norm("input_layernorm", sizes.width)};
    SelfAttention::Spec attention{
        .sizes = heads, .scale = scale, .window = window, .rope = window > 0 ? local_columns : global_columns};
    attention.qkv = in.llama_qkv(heads, sizes.width, bias);
    attention.query_norm = in.rms_norm("self_attn.q_norm", heads.head_dim);
    attention.key_norm = in.rms_norm("self_attn.k_norm", heads.head_dim);
    attention.output = in.linear({{"self_attn.o_proj", sizes.width}}, heads.query_width(), bias);
    mixer.part = std::make_unique<SelfAttention>(std::move(attention));
    mixer.output_norm = in.rms_norm("post_attention_layernorm", sizes.width);

    Sublayer<FeedForward> mlp{.input_norm = in.rms_norm("pre_feedforward_layernorm", sizes.width)};
    mlp.part = in.llama_mlp(sizes.width, sizes.feed_forward, activation, /*bias=*/false);
    mlp.output_norm = in.rms_norm("post_feedforward_layernorm", sizes.width);
    model.decoder.layers.emplace_back(std::move(mixer), std::move(mlp));
  }
  return root.finish_decoder(std::move(model),
                             file.flag("tie_word_embeddings", config.flag("tie_word_embeddings", true)));
}

}  // namespace brinco
