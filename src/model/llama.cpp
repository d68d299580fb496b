// Llama, and the families that differ from it only in options: Mistral, Qwen2 and Qwen3. Defaults are transformers'.
#include "model/llama.h"

#include "model/families.h"
#include "model/loading.h"

namespace brinco {
namespace {

LlamaSizes read_sizes_with_defaults(const ConfigValues& config, const std::string& type) {
  const double context = type == "llama" ? 2048 : (type == "mistral" ? 131072 : 32768);
  ConfigValues full = with_defaults(config, {{"max_position_embeddings", context}});
  if (type == "qwen3" && !config.has("head_dim")) full.values["head_dim"] = 128.0;
  return read_llama_sizes(full);
}

int read_llama_window(const ConfigValues& config, const std::string& type, int layer) {
  if (type == "llama" || config.is_null("sliding_window")) return 0;
  if (type != "mistral" && !config.flag("use_sliding_window", false)) return 0;
  return read_window(config, layer, type == "mistral" || layer >= config.number("max_window_layers", 28));
}

}  // namespace

std::unique_ptr<Model> load_llama(const ConfigValues& config, Weights& weights) {
  return load_llama_with(config, weights, {.root = find_text_root(weights)});
}

std::unique_ptr<Model> load_llama_with(const ConfigValues& config, Weights& weights, const LlamaOptions& options) {
  const std::string type = config.text("model_type");
  const LlamaSizes sizes = read_sizes_with_defaults(config, type);
  const AttentionSizes& heads = sizes.attention;
  const Rope rope(config, heads.head_dim, sizes.context);
  TransformerSpec model{.width = sizes.width, .vocab = sizes.vocab, .context = rope.context()};
  const RopeColumns rope_columns = model.ropes.add(rope);
  std::optional<RopeColumns> query_rope;
  if (options.query_rope) query_rope = model.ropes.add(options.query_rope(rope));
  const Activation activation = read_activation(config, "hidden_act", "silu");
  const bool bias = (type == "llama" || type == "qwen3") && config.flag("attention_bias", false);
  const AttentionTensors tensors{
      .qkv_bias = bias || type == "qwen2", .output_bias = bias, .head_norms = type == "qwen3"};
  const bool mlp_bias = type == "llama" && config.flag("mlp_bias", false);

  const TensorScope root{weights, options.root, read_epsilon(config, "rms_norm_eps", 1e-6)};
  for (int i = 0; i < sizes.layers; ++i) {
    const TensorScope in = root.layer(i);
    SelfAttention::Spec attention{.sizes = heads,
                                  .scale = heads.usual_scale(),
                                  .window = read_llama_window(config, type, i),
                                  .rope = rope_columns,
                                  .query_rope = query_rope};
    Sublayer<Mixer> mixer = in.llama_attention(std::move(attention), sizes.width, tensors);
    Sublayer<FeedForward> mlp{.input_norm = in.rms_norm("post_attention_layernorm", sizes.width)};
    mlp.part = in.llama_mlp(sizes.width, sizes.feed_forward, activation, mlp_bias);
    model.decoder.layers.emplace_back(std::move(mixer), std::move(mlp));
  }
  return root.finish_decoder(std::move(model), config.flag("tie_word_embeddings", false));
}

}  // namespace brinco
