// Qwen3.5, or the text half of it, and Qwen3-Next: Gated DeltaNet in most layers and gated attention in the rest, with
// a dense feed-forward or with experts beside a shared one. Defaults are transformers'.
#include "model/qwen3_5.h"

#include "base/config_keys.h"
#include "base/fail.h"
#include "model/families.h"
#include "model/gated_attention.h"
#include "model/recurrent_loading.h"
#include "model/shared_expert.h"

namespace brinco {
namespace {

bool is_next(const ConfigValues& file) { return file.text("model_type") == "qwen3_next"; }
bool uses_experts(const ConfigValues& file) {
  return is_next(file) || file.text("model_type").starts_with("qwen3_5_moe");
}

ConfigValues read_qwen3_5_config(const ConfigValues& file) {
  const bool next = is_next(file);
  ConfigValues config = with_defaults(text_config(file), {{"max_position_embeddings", 32768.0},
                                                          {"intermediate_size", next ? 5632.0 : 12288.0},
                                                          {"num_key_value_heads", uses_experts(file) ? 2.0 : 4.0},
                                                          {"head_dim", 256.0},
                                                          {"partial_rotary_factor", 0.25},
                                                          {"num_experts", next ? 512.0 : 256.0},
                                                          {"num_experts_per_tok", next ? 10.0 : 8.0},
                                                          {"moe_intermediate_size", 512.0}});
  if (config.flag("attention_bias", false)) config.refuse("attention_bias", "is not supported");
  if (!config.flag("attn_output_gate", true)) config.refuse("attn_output_gate", "must be true");
  if (const std::string gate = config.text("output_gate_type", "silu"); gate != "silu" && gate != "swish") {
    config.refuse("output_gate_type", cat('"', gate, "\" is not supported; silu is"));
  }
  return config;
}

// q_proj holds each head's query, and then its gate.
std::unique_ptr<Mixer> load_gated_attention(const TensorScope& module, const LlamaSizes& sizes, RopeColumns rope) {
  const AttentionSizes& heads = sizes.attention;
  const int dim = heads.head_dim;
  const Weights::Part queries{"q_proj", heads.query_width(), RowSlice{.period = 2 * dim, .first = 0, .count = dim}};
  const Weights::Part gates{"q_proj", heads.query_width(), RowSlice{.period = 2 * dim, .first = dim, .count = dim}};
  SelfAttention::Spec attention{.sizes = heads, .scale = heads.usual_scale(), .rope = rope};
  attention.qkv = module.linear({queries, {"k_proj", heads.key_width()}, {"v_proj", heads.key_width()}}, sizes.width);
  attention.query_norm = module.rms_norm("q_norm", dim);
  attention.key_norm = module.rms_norm("k_norm", dim);
  attention.output = module.linear({{"o_proj", sizes.width}}, heads.query_width());
  return std::make_unique<GatedAttention>(std::move(attention), module.linear({gates}, sizes.width));
}

std::unique_ptr<FeedForward> load_with_shared_expert(const TensorScope& block, const ConfigValues& config, int width,
                                                     Activation activation, RouterSoftmax softmax) {
  const ExpertSizes experts = read_expert_sizes(config, width, "num_experts", "moe_intermediate_size");
  const int shared_hidden = config.count("shared_expert_intermediate_size", 512, kMaxWidth);
  WithSharedExpert::Spec spec;
  spec.routed = block.experts(block.usual_expert_names("gate"), experts, activation, softmax);
  spec.shared = block.nested("shared_expert").gated_mlp(width, shared_hidden, activation, /*bias=*/false);
  spec.gate = block.float_linear("shared_expert_gate", 1, width);
  return std::make_unique<WithSharedExpert>(std::move(spec));
}

Layer assemble_layer(const ConfigValues& config, const TensorScope& in, const LlamaSizes& sizes,
                     std::unique_ptr<Mixer> mixer, bool has_experts, bool next) {
  const Activation activation = read_activation(config, "hidden_act", "silu");
  const RouterSoftmax softmax =
      !next || config.flag("norm_topk_prob", true) ? RouterSoftmax::kOverChosen : RouterSoftmax::kOverAll;
  Sublayer<FeedForward> mlp{.input_norm = in.rms_norm("post_attention_layernorm", sizes.width)};
  mlp.part = has_experts ? load_with_shared_expert(in.nested("mlp"), config, sizes.width, activation, softmax)
                         : in.llama_mlp(sizes.width, sizes.feed_forward, activation, /*bias=*/false);
  return {{in.rms_norm("input_layernorm", sizes.width), std::move(mixer)}, std::move(mlp)};
}

}  // namespace

TensorScope qwen3_5_scope(const ConfigValues& file, Weights& weights, const std::string& prefix) {
  return {weights, prefix, read_epsilon(text_config(file), "rms_norm_eps", 1e-6),
          file.flag(kNormsIncludeOne, false) ? 0.0F : 1.0F};
}

Layer load_qwen3_5_attention_layer(const ConfigValues& file, const TensorScope& in, RopeSet& ropes) {
  const ConfigValues config = read_qwen3_5_config(file);
  const LlamaSizes sizes = read_llama_sizes(config);
  const RopeColumns rope = ropes.add(Rope(config, sizes.attention.head_dim, sizes.context, {.partial = true}));
  return assemble_layer(config, in, sizes, load_gated_attention(in.nested("self_attn"), sizes, rope),
                        uses_experts(file), is_next(file));
}

std::unique_ptr<Model> load_qwen3_5(const ConfigValues& file, Weights& weights) {
  const bool next = is_next(file);
  const ConfigValues config = read_qwen3_5_config(file);
  const LlamaSizes sizes = read_llama_sizes(config);
  // For text, all sections of the multimodal rope have the same position, which makes it an ordinary one.
  const Rope rope(config, sizes.attention.head_dim, sizes.context, {.partial = true});
  TransformerSpec model{.width = sizes.width, .vocab = sizes.vocab, .context = rope.context()};
  const RopeColumns rope_columns = model.ropes.add(rope);
  const Activation activation = read_activation(config, "hidden_act", "silu");
  const DeltaNetSettings delta_net = read_delta_net(config, sizes.width, activation);
  std::vector<bool> recurrent(sizes.layers);
  for (int i = 0; i < sizes.layers; ++i) recurrent[i] = (i + 1) % config.count("full_attention_interval", 4) != 0;
  recurrent = read_recurrent_layers(config, "linear_attention", recurrent);

  const TensorScope root = qwen3_5_scope(file, weights, find_text_root(weights));
  for (int i = 0; i < sizes.layers; ++i) {
    const TensorScope in = root.layer(i);
    std::unique_ptr<Mixer> mixer = recurrent[i] ? load_delta_net(in.nested("linear_attn"), delta_net)
                                                : load_gated_attention(in.nested("self_attn"), sizes, rope_columns);
    const bool has_experts = next ? is_qwen_expert_layer(config, i) : uses_experts(file);
    model.decoder.layers.push_back(assemble_layer(config, in, sizes, std::move(mixer), has_experts, next));
  }
  const bool tied = file.flag("tie_word_embeddings", false) || config.flag("tie_word_embeddings", false);
  return root.finish_decoder(std::move(model), tied);
}

}  // namespace brinco
