// Phi-3, Phi-3.5 and Phi-4: Llama with fused projections, and rope that may turn only part of a head.
#include "model/families.h"
#include "model/loading.h"

namespace brinco {

std::unique_ptr<Model> load_phi3(const ConfigValues& config, Weights& weights) {
  for (const char* key : {"attention_bias", "mlp_bias", "lm_head_bias"}) {
    if (config.flag(key, false)) config.refuse(key, "is not supported");
  }
  const LlamaSizes sizes = read_llama_sizes(with_defaults(config, {{"max_position_embeddings", 4096.0}}));
  const AttentionSizes& heads = sizes.attention;
  const Rope rope(config, heads.head_dim, sizes.context, {.partial = true});
  TransformerSpec model{.width = sizes.width, .vocab = sizes.vocab, .context = rope.context()};
  const RopeColumns rope_columns = model.ropes.add(rope);
  const Activation activation = read_activation(config, "hidden_act", "silu");
  const int window = config.has("sliding_window") ? config.count("sliding_window") : 0;

  const TensorScope root{weights, find_text_root(weights), read_epsilon(config, "rms_norm_eps", 1e-5)};
  for (int i = 0; i < sizes.layers; ++i) {
    const TensorScope in = root.layer(i);
    Sublayer<Mixer> mixer{.input_norm = in.rms_norm("input_layernorm", sizes.width)};
    SelfAttention::Spec attention{.sizes = heads, .scale = heads.usual_scale(), .window = window, .rope = rope_columns};
    attention.qkv = in.linear({{"self_attn.qkv_proj", heads.qkv_width()}}, sizes.width);
    attention.output = in.linear({{"self_attn.o_proj", sizes.width}}, heads.query_width());
    mixer.part = std::make_unique<SelfAttention>(std::move(attention));

    Sublayer<FeedForward> mlp{.input_norm = in.rms_norm("post_attention_layernorm", sizes.width)};
    DenseFeedForward::Spec dense{.activation = activation, .gated = true};
    dense.up = in.linear({{"mlp.gate_up_proj", 2 * sizes.feed_forward}}, sizes.width);
    dense.down = in.linear({{"mlp.down_proj", sizes.width}}, sizes.feed_forward);
    mlp.part = std::make_unique<DenseFeedForward>(std::move(dense));
    model.decoder.layers.emplace_back(std::move(mixer), std::move(mlp));
  }
  return root.finish_decoder(std::move(model), config.flag("tie_word_embeddings", false));
}

}  // namespace brinco
