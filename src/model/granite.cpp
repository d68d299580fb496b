// Granite: a Llama with four multipliers, and with experts if the type is granitemoe. Defaults are transformers'.
#include "model/families.h"
#include "model/loading.h"

namespace brinco {
namespace {

std::unique_ptr<FeedForward> load_granite_experts(const ConfigValues& config, const TensorScope& layer, int width,
                                                  Activation activation) {
  const TensorScope in = layer.nested("block_sparse_moe");
  const ExpertNames published{"router.layer", {"input_linear.weight"}, "output_linear.weight"};
  return in.experts(in.has("router.weight") ? in.usual_expert_names("router") : published,
                    read_expert_sizes(config, width, "num_local_experts", "intermediate_size"), activation,
                    RouterSoftmax::kOverChosen);
}

}  // namespace

std::unique_ptr<Model> load_granite(const ConfigValues& file, Weights& weights) {
  const ConfigValues config = with_defaults(
      file, {{"max_position_embeddings", 2048.0}, {"num_local_experts", 8.0}, {"num_experts_per_tok", 2.0}});
  const LlamaSizes sizes = read_llama_sizes(config);
  const Rope rope(config, sizes.attention.head_dim, sizes.context);
  TransformerSpec model{.width = sizes.width, .vocab = sizes.vocab, .context = rope.context()};
  model.embedding_scale = read_multiplier(config, "embedding_multiplier");
  const RopeColumns rope_columns = model.ropes.add(rope);
  const Activation activation = read_activation(config, "hidden_act", "silu");
  const float attention_scale = read_multiplier(config, "attention_multiplier");
  const float residual_scale = read_multiplier(config, "residual_multiplier");
  const float logit_scale = 1 / read_multiplier(config, "logits_scaling");
  const bool bias = config.flag("attention_bias", false);
  const bool has_experts = config.text("model_type") == "granitemoe";

  const TensorScope root{weights, find_text_root(weights), read_epsilon(config, "rms_norm_eps", 1e-6)};
  for (int i = 0; i < sizes.layers; ++i) {
    const TensorScope in = root.layer(i);
    Sublayer<Mixer> mixer =
        in.llama_attention({.sizes = sizes.attention, .scale = attention_scale, .rope = rope_columns}, sizes.width,
                           {.qkv_bias = bias, .output_bias = bias});
    Sublayer<FeedForward> mlp{.input_norm = in.rms_norm("post_attention_layernorm", sizes.width)};
    mlp.part = has_experts ? load_granite_experts(config, in, sizes.width, activation)
                           : in.llama_mlp(sizes.width, sizes.feed_forward, activation, config.flag("mlp_bias", false));
    mixer.output_scale = mlp.output_scale = residual_scale;
    model.decoder.layers.emplace_back(std::move(mixer), std::move(mlp));
  }
  return root.finish_decoder(std::move(model), config.flag("tie_word_embeddings", false), logit_scale);
}

}  // namespace brinco
