// LFM2: a gated short convolution in most layers and attention in the rest. The variant with experts routes by a
// sigmoid. Defaults are transformers'.
#include "base/fail.h"
#include "model/families.h"
#include "model/recurrent_loading.h"

namespace brinco {
namespace {

// The dense models' configs give a size from which the real one is derived.
int adjust_feed_forward(const ConfigValues& config, int size) {
  if (!config.flag("block_auto_adjust_ff_dim", true)) return size;
  const int two_thirds = 2 * size / 3;
  const char* key = "block_ffn_dim_multiplier";
  const int multiple = config.is_null(key) ? 1 : config.count("block_multiple_of", 256, kMaxWidth);
  const double scaled = config.number(key, 1) * two_thirds;
  if (!(scaled >= 1 && scaled <= kMaxWidth)) config.refuse(key, cat("gives a feed-forward of ", scaled));
  return ceil_div(static_cast<int>(scaled), multiple) * multiple;
}

std::vector<bool> read_convolution_layers(const ConfigValues& config, int layers) {
  std::vector<bool> usual(layers, config.has("full_attn_idxs.0"));
  for (int i = 0; i < layers; ++i) usual[i] = usual[i] && !lists_number(config, "full_attn_idxs", i);
  return read_recurrent_layers(config, "conv", usual);
}

std::unique_ptr<Mixer> load_lfm2_convolution(const TensorScope& module, const ConfigValues& config, int width) {
  const bool bias = config.flag("conv_bias", false);
  const int taps = read_taps(config, "conv_L_cache", 3);
  GatedConvolution::Spec spec;
  spec.input = module.linear({{"in_proj", 3 * width}}, width, bias);
  spec.convolution = load_convolution(module.nested("conv"), width, taps, Activation::kIdentity, bias);
  spec.output = module.linear({{"out_proj", width}}, width, bias);
  return std::make_unique<GatedConvolution>(std::move(spec));
}

std::unique_ptr<Mixer> load_lfm2_attention(const TensorScope& layer, const LlamaSizes& sizes, RopeColumns rope) {
  const AttentionSizes& heads = sizes.attention;
  SelfAttention::Spec attention{.sizes = heads, .scale = heads.usual_scale(), .rope = rope};
  attention.qkv = layer.llama_qkv(heads, sizes.width, /*bias=*/false);
  attention.query_norm = layer.rms_norm("self_attn.q_layernorm", heads.head_dim);
  attention.key_norm = layer.rms_norm("self_attn.k_layernorm", heads.head_dim);
  attention.output = layer.linear({{"self_attn.out_proj", sizes.width}}, heads.query_width());
  return std::make_unique<SelfAttention>(std::move(attention));
}

std::unique_ptr<FeedForward> load_lfm2_experts(const TensorScope& block, const ConfigValues& config, int width) {
  const ExpertSizes sizes = read_expert_sizes(config, width, "num_experts", "moe_intermediate_size");
  const ExpertNames published{"gate", {"experts.*.w1.weight", "experts.*.w3.weight"}, "experts.*.w2.weight"};
  ExpertFeedForward::Spec spec =
      block.expert_spec(block.has("experts.0.w1.weight") ? published : block.usual_expert_names("gate"), sizes);
  spec.sigmoid = {.normalises = config.flag("norm_topk_prob", true),
                  .scale = read_multiplier(config, "routed_scaling_factor")};
  if (config.flag("use_expert_bias", true)) {
    spec.sigmoid->bias = block.weights.buffer(block.values("expert_bias", sizes.experts));
  }
  return std::make_unique<ExpertFeedForward>(std::move(spec));
}

}  // namespace

std::unique_ptr<Model> load_lfm2(const ConfigValues& file, Weights& weights) {
  const bool has_experts = file.text("model_type") == "lfm2_moe";
  ConfigValues config = with_defaults(file, {{"max_position_embeddings", 128000.0},
                                             {"intermediate_size", has_experts ? 7168.0 : 12288.0},
                                             {"num_key_value_heads", 8.0},
                                             {"num_dense_layers", 2.0},
                                             {"num_experts", 32.0},
                                             {"num_experts_per_tok", 4.0},
                                             {"moe_intermediate_size", 1792.0}});
  if (!has_experts && config.has("block_ff_dim")) copy_value(config, "block_ff_dim", "intermediate_size");
  const LlamaSizes sizes = read_llama_sizes(config);
  const int hidden = has_experts ? sizes.feed_forward : adjust_feed_forward(config, sizes.feed_forward);
  const int dense_layers = has_experts ? read_count_or_zero(config, "num_dense_layers", kMaxLayers) : sizes.layers;
  const std::vector<bool> convolves = read_convolution_layers(config, sizes.layers);
  const Rope rope(config, sizes.attention.head_dim, sizes.context, {.usual_theta = 1e6});
  TransformerSpec model{.width = sizes.width, .vocab = sizes.vocab, .context = rope.context()};
  const RopeColumns rope_columns = model.ropes.add(rope);

  const TensorScope root{weights, weights.has("embedding_norm.weight") ? "" : "model.",
                         read_epsilon(config, "norm_eps", 1e-5)};
  for (int i = 0; i < sizes.layers; ++i) {
    const TensorScope in = root.layer(i);
    const TensorScope block = in.nested("feed_forward");
    Sublayer<Mixer> mixer{.input_norm = in.rms_norm("operator_norm", sizes.width)};
    mixer.part = convolves[i] ? load_lfm2_convolution(in.nested("conv"), config, sizes.width)
                              : load_lfm2_attention(in, sizes, rope_columns);
    Sublayer<FeedForward> mlp{.input_norm = in.rms_norm("ffn_norm", sizes.width)};
    mlp.part = i < dense_layers
                   ? block.gated_mlp(sizes.width, hidden, Activation::kSilu, /*bias=*/false, {"w1", "w3", "w2"})
                   : load_lfm2_experts(block, config, sizes.width);
    model.decoder.layers.emplace_back(std::move(mixer), std::move(mlp));
  }
  model.decoder.final_norm = root.rms_norm("embedding_norm", sizes.width);
  model.load_embeddings(weights, root.prefix + "embed_tokens.weight", "lm_head.weight",
                        config.flag("tie_embedding", config.flag("tie_word_embeddings", true)));
  return make_transformer(std::move(model));
}

}  // namespace brinco
