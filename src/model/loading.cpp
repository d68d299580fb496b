#include "model/loading.h"

#include <algorithm>

#include "base/fail.h"

namespace brinco {

ConfigValues with_defaults(ConfigValues config, const std::map<std::string, ConfigValues::Value>& defaults) {
  config.values.insert(defaults.begin(), defaults.end());
  return config;
}

void copy_value(ConfigValues& config, const std::string& key, const std::string& name) {
  config.values[name] = config.values[key];
  config.spellings[name] = config.spellings.contains(key) ? config.spellings[key] : key;
}

int read_count_or_zero(const ConfigValues& config, const std::string& key, int most) {
  return config.number(key, 0) == 0 ? 0 : config.count(key, {}, most);
}

bool lists_number(const ConfigValues& config, const std::string& key, int number) {
  for (int i = 0; config.has(cat(key, ".", i)); ++i) {
    if (config.number(cat(key, ".", i)) == number) return true;
  }
  return false;
}

Activation read_activation(const ConfigValues& config, const std::string& key, const std::string& fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::kGeluTanh;
  if (name == "relu") return Activation::kRelu;
  config.refuse(key, cat("\"", name, "\" is not supported; silu, gelu_new, gelu_pytorch_tanh and relu are"));
}

float read_epsilon(const ConfigValues& config, const std::string& key, double fallback) {
  const double epsilon = config.number(key, fallback);
  if (!(epsilon >= 0 && epsilon <= 1)) config.refuse(key, cat("must be from 0 to 1, not ", epsilon));
  return static_cast<float>(epsilon);
}

float read_multiplier(const ConfigValues& config, const std::string& key, double fallback) {
  const double value = config.number(key, fallback);
  if (!(value >= 1e-9 && value <= 1e9)) config.refuse(key, cat("must be from 1e-9 to 1e9, not ", value));
  return static_cast<float>(value);
}

LlamaSizes read_llama_sizes(const ConfigValues& config) {
  LlamaSizes sizes;
  AttentionSizes& attention = sizes.attention;
  sizes.layers = config.count("num_hidden_layers", {}, kMaxLayers);
  sizes.width = config.count("hidden_size", {}, kMaxWidth);
  sizes.feed_forward = config.count("intermediate_size", {}, kMaxWidth);
  attention.heads = config.count("num_attention_heads", {}, kMaxHeads);
  attention.kv_heads = config.count("num_key_value_heads", attention.heads, kMaxHeads);
  attention.head_dim = config.count("head_dim", sizes.width / attention.heads, kMaxHeadDim);
  sizes.vocab = config.count("vocab_size", {}, kMaxVocab);
  sizes.context = config.count("max_position_embeddings");
  if (attention.heads % attention.kv_heads != 0)
    config.refuse("num_key_value_heads", "must divide num_attention_heads");
  if (attention.head_dim % 2 != 0) config.refuse("head_dim", "must be even");
  return sizes;
}

int read_window(const ConfigValues& config, int layer, bool slides) {
  const std::string key = cat("layer_types.", layer);
  const std::string kind = config.text(key, slides ? "sliding_attention" : "full_attention");
  if (kind == "full_attention") return 0;
  if (kind != "sliding_attention") config.refuse(key, cat("\"", kind, "\" is not supported"));
  return config.count("sliding_window", 4096);
}

ExpertSizes read_expert_sizes(const ConfigValues& config, int width, const std::string& experts_key,
                              const std::string& hidden_key) {
  ExpertSizes sizes{.width = width};
  sizes.experts = config.count(experts_key, {}, kMaxExperts);
  sizes.hidden = config.count(hidden_key, {}, kMaxWidth);
  // A row's experts lie side by side in scratch space, so together they must keep to the limit on a width.
  const int most_per_token = std::min(sizes.experts, kMaxWidth / std::max(width, sizes.hidden));
  sizes.per_token = config.count("num_experts_per_tok", {}, most_per_token);
  return sizes;
}

bool is_qwen_expert_layer(const ConfigValues& config, int layer) {
  return !lists_number(config, "mlp_only_layers", layer) && (layer + 1) % config.count("decoder_sparse_step", 1) == 0;
}

std::string find_text_root(const Weights& weights) {
  for (const char* root : {"language_model.model.", "model.language_model.", "language_model.", ""}) {
    if (weights.has(cat(root, "norm.weight"))) return root;
  }
  return "model.";
}

std::string text_head_name(const std::string& root) {
  return root == "language_model.model." ? "language_model.lm_head.weight" : "lm_head.weight";
}

Norm TensorScope::rms_norm(const std::string& name, int width, float scale) const {
  return rms_norm_of(values(name + ".weight", width), scale);
}

Norm TensorScope::rms_norm_of(std::vector<float> weight, float scale) const {
  for (float& value : weight) value = (value + norm_offset) * scale;
  return {.weight = weights.buffer(weight), .width = static_cast<int>(weight.size()), .epsilon = epsilon};
}

Linear TensorScope::linear(std::vector<Weights::Part> parts, int inputs, bool bias) const {
  for (Weights::Part& part : parts) part.name.insert(0, prefix);
  return weights.linear(parts, inputs, bias);
}

Linear TensorScope::float_linear(const std::string& name, int outputs, int inputs) const {
  Linear linear{.inputs = inputs, .outputs = outputs};
  linear.pieces.push_back({weights.float_matrix({prefix + name + ".weight", outputs}, inputs)});
  return linear;
}

Linear TensorScope::llama_qkv(const AttentionSizes& sizes, int width, bool bias) const {
  return nested("self_attn")
      .linear({{"q_proj", sizes.query_width()}, {"k_proj", sizes.key_width()}, {"v_proj", sizes.key_width()}}, width,
              bias);
}

std::unique_ptr<FeedForward> TensorScope::llama_mlp(int width, int hidden, Activation activation, bool bias) const {
  return nested("mlp").gated_mlp(width, hidden, activation, bias);
}

std::unique_ptr<FeedForward> TensorScope::gated_mlp(int width, int hidden, Activation activation, bool bias,
                                                    const MlpNames& names) const {
  DenseFeedForward::Spec mlp{.activation = activation, .gated = true};
  mlp.up = linear({{names.gate, hidden}, {names.up, hidden}}, width, bias);
  mlp.down = linear({{names.down, width}}, hidden, bias);
  return std::make_unique<DenseFeedForward>(std::move(mlp));
}

Sublayer<Mixer> TensorScope::llama_attention(SelfAttention::Spec attention, int width,
                                             const AttentionTensors& tensors) const {
  const AttentionSizes heads = attention.sizes;
  Sublayer<Mixer> mixer{.input_norm = rms_norm("input_layernorm", width)};
  attention.qkv = llama_qkv(heads, width, tensors.qkv_bias);
  if (tensors.head_norms) {
    attention.query_norm = rms_norm("self_attn.q_norm", heads.head_dim);
    attention.key_norm = rms_norm("self_attn.k_norm", heads.head_dim);
  }
  attention.output = linear({{"self_attn.o_proj", width}}, heads.query_width(), tensors.output_bias);
  mixer.part = std::make_unique<SelfAttention>(std::move(attention));
  return mixer;
}

std::unique_ptr<Model> TensorScope::finish_decoder(TransformerSpec model, bool tied, float logit_scale) const {
  // The head is linear, so scaling its input scales the logits.
  model.decoder.final_norm = rms_norm("norm", model.width, logit_scale);
  model.load_embeddings(weights, prefix + "embed_tokens.weight", text_head_name(prefix), tied);
  return make_transformer(std::move(model));
}

ExpertNames TensorScope::usual_expert_names(const std::string& router) const {
  if (has("experts.0.gate_proj.weight")) {
    return {router, {"experts.*.gate_proj.weight", "experts.*.up_proj.weight"}, "experts.*.down_proj.weight"};
  }
  // GGUF keeps the gate apart, and transformers joins it to the up projection.
  if (has("experts.gate_proj")) return {router, {"experts.gate_proj", "experts.up_proj"}, "experts.down_proj"};
  return {router, {"experts.gate_up_proj"}, "experts.down_proj"};
}

ExpertFeedForward::Spec TensorScope::expert_spec(const ExpertNames& names, const ExpertSizes& sizes) const {
  ExpertFeedForward::Spec spec{.experts_per_token = sizes.per_token};
  spec.router = float_linear(names.router, sizes.experts, sizes.width);
  if (names.layout.biases)
    spec.router.pieces[0].bias = weights.vector({{prefix + names.router + ".bias", sizes.experts}});
  const int outputs_each = 2 * sizes.hidden / static_cast<int>(names.gate_and_up.size());
  std::vector<Weights::Part> up;
  up.reserve(names.gate_and_up.size());
  for (const std::string& name : names.gate_and_up) up.push_back({prefix + name, outputs_each});
  spec.up = weights.expert_linear(up, sizes.experts, sizes.width, names.layout);
  spec.down = weights.expert_linear({{prefix + names.down, sizes.width}}, sizes.experts, sizes.hidden,
                                    {.biases = names.layout.biases, .transposed = names.layout.transposed});
  return spec;
}

std::unique_ptr<ExpertFeedForward> TensorScope::experts(const ExpertNames& names, const ExpertSizes& sizes,
                                                        Activation activation, RouterSoftmax softmax) const {
  ExpertFeedForward::Spec spec = expert_spec(names, sizes);
  spec.softmax = softmax;
  spec.activation = activation;
  return std::make_unique<ExpertFeedForward>(std::move(spec));
}

}  // namespace brinco
