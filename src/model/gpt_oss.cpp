// gpt-oss: attention with sinks, a window in every other layer, and experts with biases and clamped gating. Defaults
// are transformers'.
#include "model/families.h"
#include "model/loading.h"

namespace brinco {
namespace {

ConfigValues read_gpt_oss_config(const ConfigValues& file) {
  return with_defaults(
      with_default_rope(
          file,
          {{"rope_type", "yarn"}, {"factor", 32.0}, {"truncate", false}, {"original_max_position_embeddings", 4096.0}}),
      {{"max_position_embeddings", 131072.0},
       {"num_key_value_heads", 8.0},
       {"head_dim", 64.0},
       {"sliding_window", 128.0},
       {"num_local_experts", 128.0},
       {"num_experts_per_tok", 4.0}});
}

ExpertNames gpt_oss_expert_names(const TensorScope& block) {
  ExpertNames names = block.usual_expert_names("router");
  const bool joined = names.gate_and_up.size() == 1;  // as in safetensors; GGUF has the usual layout
  names.layout = {.biases = true, .interleaved = joined, .transposed = joined};
  return names;
}

}  // namespace

std::unique_ptr<Model> load_gpt_oss(const ConfigValues& file, Weights& weights) {
  const ConfigValues config = read_gpt_oss_config(file);
  const LlamaSizes sizes = read_llama_sizes(config);
  const AttentionSizes& heads = sizes.attention;
  const ExpertSizes experts = read_expert_sizes(config, sizes.width, "num_local_experts", "intermediate_size");
  const ClampedGating gating{.alpha = read_multiplier(config, "swiglu_alpha", 1.702),
                             .limit = read_multiplier(config, "swiglu_limit", 7)};
  const Rope rope(config, heads.head_dim, sizes.context, {.usual_theta = 150000});
  TransformerSpec model{.width = sizes.width, .vocab = sizes.vocab, .context = rope.context()};
  const RopeColumns rope_columns = model.ropes.add(rope);
  const bool bias = config.flag("attention_bias", true);

  const TensorScope root{weights, find_text_root(weights), read_epsilon(config, "rms_norm_eps", 1e-5)};
  for (int i = 0; i < sizes.layers; ++i) {
    const TensorScope in = root.layer(i);
    SelfAttention::Spec attention{.sizes = heads,
                                  .scale = heads.usual_scale(),
                                  .window = read_window(config, i, i % 2 == 0),
                                  .rope = rope_columns};
    attention.sinks = weights.vector({{in.prefix + "self_attn.sinks", heads.heads}});
    Sublayer<Mixer> mixer =
        in.llama_attention(std::move(attention), sizes.width, {.qkv_bias = bias, .output_bias = bias});
    Sublayer<FeedForward> mlp{.input_norm = in.rms_norm("post_attention_layernorm", sizes.width)};
    const TensorScope block = in.nested("mlp");
    ExpertFeedForward::Spec mixture = block.expert_spec(gpt_oss_expert_names(block), experts);
    mixture.clamped_gating = gating;
    mlp.part = std::make_unique<ExpertFeedForward>(std::move(mixture));
    model.decoder.layers.emplace_back(std::move(mixer), std::move(mlp));
  }
  return root.finish_decoder(std::move(model), config.flag("tie_word_embeddings", false));
}

}  // namespace brinco
