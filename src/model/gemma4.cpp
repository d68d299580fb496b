// Gemma 4, or the text half of it. Sliding and full layers have heads of different sizes. The small models add
// per-layer embeddings and layers that share keys and values, and one adds experts. Defaults are transformers'.
#include "model/gemma4.h"

#include <cmath>
#include <utility>

#include "base/fail.h"
#include "model/dense_beside_experts.h"
#include "model/families.h"
#include "model/loading.h"

namespace brinco {
namespace {

// Google publishes the heads of full layers under two keys. transformers saves them under per_layer_config.
AttentionSizes read_heads(ConfigValues config, int layer, bool slides) {
  const auto prefer = [&](const std::string& key, const std::string& name) {
    if (config.has(key)) copy_value(config, key, name);
  };
  if (has_prefix(config, "per_layer_config.")) {
    for (std::string number = cat(layer); number.size() <= 4; number.insert(0, "0")) {
      for (const char* name : {"head_dim", "num_key_value_heads"})
        prefer(cat("per_layer_config.", number, ".", name), name);
    }
  } else if (!slides) {
    prefer("global_head_dim", "head_dim");
    if (config.flag("attention_k_eq_v", false)) prefer("num_global_key_value_heads", "num_key_value_heads");
  }
  return read_llama_sizes(config).attention;
}

std::unique_ptr<SelfAttention> load_attention(const TensorScope& in, SelfAttention::Spec spec, int width, bool bias) {
  const AttentionSizes heads = spec.sizes;
  std::vector<Weights::Part> parts{{"q_proj", heads.query_width()}, {"k_proj", heads.key_width()}};
  if (!spec.keys_as_values) parts.push_back({"v_proj", heads.key_width()});
  spec.qkv = in.linear(parts, width, bias);
  spec.query_norm = in.rms_norm("q_norm", heads.head_dim);
  spec.key_norm = in.rms_norm("k_norm", heads.head_dim);
  spec.value_norm = in.rms_norm_of(std::vector<float>(heads.head_dim, 1));
  spec.output = in.linear({{"o_proj", width}}, heads.query_width(), bias);
  return std::make_unique<SelfAttention>(std::move(spec));
}

std::unique_ptr<Mixer> load_shared_attention(const TensorScope& in, const SelfAttention& owner, int width, bool bias) {
  const AttentionSizes& heads = owner.sizes();
  return std::make_unique<SharedAttention>(
      SharedAttention::Spec{.owner = &owner,
                            .query = in.linear({{"q_proj", heads.query_width()}}, width, bias),
                            .query_norm = in.rms_norm("q_norm", heads.head_dim),
                            .output = in.linear({{"o_proj", width}}, heads.query_width(), bias)});
}

Sublayer<FeedForward> load_mlp(ConfigValues config, const TensorScope& in, int width, int hidden,
                               Activation activation) {
  Sublayer<FeedForward> mlp{in.rms_norm("pre_feedforward_layernorm", width),
                            in.llama_mlp(width, hidden, activation, /*bias=*/false),
                            in.rms_norm("post_feedforward_layernorm", width)};
  if (!config.flag("enable_moe_block", false)) return mlp;
  copy_value(config, "top_k_experts", "num_experts_per_tok");
  const ExpertSizes sizes = read_expert_sizes(config, width, "num_experts", "moe_intermediate_size");
  mlp.part = std::make_unique<DenseBesideExperts>(DenseBesideExperts::Spec{
      .dense_input_norm = *std::exchange(mlp.input_norm, std::nullopt),
      .dense = std::move(mlp.part),
      .dense_output_norm = in.rms_norm("post_feedforward_layernorm_1", width),
      .router_norm = in.rms_norm_of(in.values("router.scale", width), 1 / std::sqrt(static_cast<float>(width))),
      .experts_input_norm = in.rms_norm("pre_feedforward_layernorm_2", width),
      .experts = in.experts(in.usual_expert_names("router.proj"), sizes, activation, RouterSoftmax::kOverChosen),
      .expert_scales = in.weights.buffer(in.values("router.per_expert_scale", sizes.experts)),
      .experts_output_norm = in.rms_norm("post_feedforward_layernorm_2", width)});
  return mlp;
}

Rope read_rope(const ConfigValues& config, int head_dim, int context, bool slides) {
  const std::string keys = cat("rope_parameters.", slides ? "sliding" : "full", "_attention.");
  return {config, head_dim, context, {.parameters = keys, .scaling = "", .usual_theta = slides ? 1e4 : 1e6}};
}

// transformers makes the last layer a full one, whatever the config says.
int read_layer_window(const ConfigValues& config, int layer, int layers) {
  return layer + 1 < layers ? read_window(config, layer, (layer + 1) % 6 != 0) : 0;
}

}  // namespace

std::vector<Gemma4Attention> read_gemma4_attention(const ConfigValues& config) {
  const LlamaSizes sizes = read_llama_sizes(config);
  std::vector<Gemma4Attention> layers;
  for (int i = 0; i < sizes.layers; ++i) {
    const int window = read_layer_window(config, i, sizes.layers);
    const AttentionSizes heads = read_heads(config, i, window > 0);
    layers.push_back({heads, window, read_rope(config, heads.head_dim, sizes.context, window > 0)});
  }
  return layers;
}

ConfigValues gemma4_text_config(const ConfigValues& file) {
  const bool unified = file.text("model_type").starts_with("gemma4_unified");
  ConfigValues config = with_defaults(text_config(file), {{"vocab_size", 262144.0},
                                                          {"hidden_size", 2304.0},
                                                          {"intermediate_size", 9216.0},
                                                          {"num_hidden_layers", 30.0},
                                                          {"num_attention_heads", 8.0},
                                                          {"num_key_value_heads", 4.0},
                                                          {"head_dim", 256.0},
                                                          {"global_head_dim", 512.0},
                                                          {"hidden_size_per_layer_input", unified ? 0.0 : 256.0},
                                                          {"sliding_window", unified ? 1024.0 : 512.0},
                                                          {"max_position_embeddings", unified ? 262144.0 : 131072.0}});
  if (config.text("use_bidirectional_attention", "vision") != "vision") {
    config.refuse("use_bidirectional_attention", "is supported only for images");
  }
  const std::string rope = "rope_parameters.full_attention.";
  if (config.has(rope + "rope_type") || config.has(rope + "rope_theta")) return config;
  return with_defaults(config, {{rope + "rope_type", "proportional"}, {rope + "partial_rotary_factor", 0.25}});
}

std::unique_ptr<Model> load_gemma4(const ConfigValues& file, Weights& weights) {
  const ConfigValues config = gemma4_text_config(file);
  const LlamaSizes sizes = read_llama_sizes(config);
  const int width = sizes.width;
  const int own_kv_layers = sizes.layers - read_count_or_zero(config, "num_kv_shared_layers", sizes.layers);
  const int input_width = read_count_or_zero(config, "hidden_size_per_layer_input", kMaxWidth / sizes.layers);
  const Activation activation = read_activation(config, "hidden_activation", "gelu_pytorch_tanh");
  const bool bias = config.flag("attention_bias", false);
  const TensorScope root{weights, find_text_root(weights), read_epsilon(config, "rms_norm_eps", 1e-6)};
  TransformerSpec model{.width = width, .vocab = sizes.vocab, .context = sizes.context};
  model.embedding_scale = std::sqrt(static_cast<float>(width));
  if (config.has("final_logit_softcapping")) model.logit_cap = read_multiplier(config, "final_logit_softcapping");
  if (input_width > 0) model.per_layer_embedding = load_per_layer_embedding(config, root, sizes, input_width);

  const SelfAttention* last_full = nullptr;
  const SelfAttention* last_sliding = nullptr;
  for (int i = 0; i < sizes.layers; ++i) {
    const TensorScope in = root.layer(i);
    const int window = read_layer_window(config, i, sizes.layers);
    const bool slides = window > 0;
    const SelfAttention*& last_of_kind = slides ? last_sliding : last_full;
    Sublayer<Mixer> mixer{.input_norm = in.rms_norm("input_layernorm", width),
                          .output_norm = in.rms_norm("post_attention_layernorm", width)};
    if (i < own_kv_layers) {
      SelfAttention::Spec spec{.sizes = read_heads(config, i, slides), .window = window};
      spec.rope = model.ropes.add(read_rope(config, spec.sizes.head_dim, sizes.context, slides));
      spec.keys_as_values = !slides && config.flag("attention_k_eq_v", false);
      std::unique_ptr<SelfAttention> attention = load_attention(in.nested("self_attn"), std::move(spec), width, bias);
      last_of_kind = attention.get();
      mixer.part = std::move(attention);
    } else {
      if (last_of_kind == nullptr)
        config.refuse("num_kv_shared_layers", cat("leaves layer ", i, " no layer of its kind to share with"));
      mixer.part = load_shared_attention(in.nested("self_attn"), *last_of_kind, width, bias);
    }
    const int widening = i >= own_kv_layers && config.flag("use_double_wide_mlp", false) ? 2 : 1;
    Layer& layer = model.decoder.layers.emplace_back(
        std::move(mixer), load_mlp(config, in, width, widening * sizes.feed_forward, activation));
    if (input_width > 0) layer.feed_forwards.push_back(load_per_layer_gate(in, {i, activation}, width, input_width));
    layer.residual_scale = in.values("layer_scalar", 1)[0];
  }
  return root.finish_decoder(std::move(model),
                             file.flag("tie_word_embeddings", config.flag("tie_word_embeddings", true)));
}

}  // namespace brinco
