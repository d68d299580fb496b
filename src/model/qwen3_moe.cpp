// Qwen3 with experts, in all layers or in some. Defaults are transformers'.
#include "model/families.h"
#include "model/loading.h"

namespace brinco {

std::unique_ptr<Model> load_qwen3_moe(const ConfigValues& file, Weights& weights) {
  const ConfigValues config = with_defaults(file, {{"max_position_embeddings", 32768.0},
                                                   {"intermediate_size", 6144.0},
                                                   {"num_key_value_heads", 4.0},
                                                   {"num_experts", 128.0},
                                                   {"num_experts_per_tok", 8.0},
                                                   {"moe_intermediate_size", 768.0}});
  const LlamaSizes sizes = read_llama_sizes(config);
  const AttentionSizes& heads = sizes.attention;
  // Qwen publishes the second spelling, and transformers 5 saves the first.
  const char* experts_key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  const ExpertSizes experts = read_expert_sizes(config, sizes.width, experts_key, "moe_intermediate_size");
  const auto softmax = config.flag("norm_topk_prob", false) ? RouterSoftmax::kOverChosen : RouterSoftmax::kOverAll;
  const Rope rope(config, heads.head_dim, sizes.context);
  TransformerSpec model{.width = sizes.width, .vocab = sizes.vocab, .context = rope.context()};
  const RopeColumns rope_columns = model.ropes.add(rope);
  const Activation activation = read_activation(config, "hidden_act", "silu");
  const bool bias = config.flag("attention_bias", false);
  const bool slides = config.flag("use_sliding_window", false) && !config.is_null("sliding_window");
  const int window = slides ? config.count("sliding_window", 4096) : 0;

  const TensorScope root{weights, find_text_root(weights), read_epsilon(config, "rms_norm_eps", 1e-6)};
  for (int i = 0; i < sizes.layers; ++i) {
    const TensorScope in = root.layer(i);
    Sublayer<Mixer> mixer =
        in.llama_attention({.sizes = heads, .scale = heads.usual_scale(), .window = window, .rope = rope_columns},
                           sizes.width, {.qkv_bias = bias, .output_bias = bias, .head_norms = true});
    Sublayer<FeedForward> mlp{.input_norm = in.rms_norm("post_attention_layernorm", sizes.width)};
    const TensorScope block = in.nested("mlp");
    mlp.part = is_qwen_expert_layer(config, i)
                   ? block.experts(block.usual_expert_names("gate"), experts, activation, softmax)
                   : in.llama_mlp(sizes.width, sizes.feed_forward, activation, /*bias=*/false);
    model.decoder.layers.emplace_back(std::move(mixer), std::move(mlp));
  }
  return root.finish_decoder(std::move(model), config.flag("tie_word_embeddings", false));
}

}  // namespace brinco
