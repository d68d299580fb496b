// GPT-2: learned positions, LayerNorm, and matrices stored as [inputs, outputs].
#include "base/fail.h"
#include "model/families.h"
#include "model/loading.h"

namespace brinco {

std::unique_ptr<Model> load_gpt2(const ConfigValues& config, Weights& weights) {
  const int layers = config.count("n_layer", 12, kMaxLayers);
  const int width = config.count("n_embd", 768, kMaxWidth);
  const int hidden = config.count("n_inner", 4 * width, kMaxWidth);
  const int head_count = config.count("n_head", 12, kMaxHeads);
  const AttentionSizes heads{.heads = head_count, .kv_heads = head_count, .head_dim = width / head_count};
  TransformerSpec model{.width = width,
                        .vocab = config.count("vocab_size", 50257, kMaxVocab),
                        .context = config.count("n_positions", 1024)};
  if (width % head_count != 0 || heads.head_dim > kMaxHeadDim) {
    config.refuse("n_head", cat("must divide n_embd into heads of at most ", kMaxHeadDim));
  }
  if (config.flag("add_cross_attention", false)) config.refuse("add_cross_attention", "is not supported");
  const Activation activation = read_activation(config, "activation_function", "gelu_new");
  const float epsilon = read_epsilon(config, "layer_norm_epsilon", 1e-5);
  const float scale = config.flag("scale_attn_weights", true) ? heads.usual_scale() : 1;
  const bool scale_by_layer = config.flag("scale_attn_by_inverse_layer_idx", false);
  const bool transposed = config.flag("brinco.projections_transposed", true);  // not in a GGUF file

  const auto layer_norm = [&](const std::string& name) {
    return Norm{.weight = weights.vector({{name + ".weight", width}}),
                .bias = weights.vector({{name + ".bias", width}}),
                .width = width,
                .epsilon = epsilon,
                .centred = true};
  };
  const auto linear = [&](const std::string& name, int outputs, int inputs) {
    return transposed ? weights.transposed_linear({name, outputs}, inputs)
                      : weights.linear({{name, outputs}}, inputs, true);
  };

  const std::string root = weights.has("wpe.weight") ? "" : "transformer.";
  model.position_embedding = weights.float_matrix({root + "wpe.weight", model.context}, width);
  for (int i = 0; i < layers; ++i) {
    const std::string prefix = cat(root, "h.", i, ".");
    Sublayer<Mixer> mixer{.input_norm = layer_norm(prefix + "ln_1")};
    SelfAttention::Spec attention{.sizes = heads, .scale = scale_by_layer ? scale / static_cast<float>(i + 1) : scale};
    attention.qkv = linear(prefix + "attn.c_attn", heads.qkv_width(), width);
    attention.output = linear(prefix + "attn.c_proj", width, width);
    mixer.part = std::make_unique<SelfAttention>(std::move(attention));

    Sublayer<FeedForward> mlp{.input_norm = layer_norm(prefix + "ln_2")};
    DenseFeedForward::Spec dense{.activation = activation};
    dense.up = linear(prefix + "mlp.c_fc", hidden, width);
    dense.down = linear(prefix + "mlp.c_proj", width, hidden);
    mlp.part = std::make_unique<DenseFeedForward>(std::move(dense));
    model.decoder.layers.emplace_back(std::move(mixer), std::move(mlp));
  }
  model.decoder.final_norm = layer_norm(root + "ln_f");
  model.load_embeddings(weights, root + "wte.weight", "lm_head.weight", config.flag("tie_word_embeddings", true));
  return make_transformer(std::move(model));
}

}  // namespace brinco
