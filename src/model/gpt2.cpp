// GPT-2: learned positions, LayerNorm, and matrices stored as [inputs, outputs].
#include <cmath>

#include "base/fail.h"
#include "model/families.h"
#include "model/transformer.h"

namespace brinco {

std::unique_ptr<Model> load_gpt2(const ConfigValues& config, Weights& weights) {
  auto model = std::make_unique<Transformer>();
  ModelShape& shape = model->sizes;
  shape.layers = config.count("n_layer", 12, kMaxLayers);
  shape.width = config.count("n_embd", 768, kMaxWidth);
  shape.feed_forward = config.count("n_inner", 4 * shape.width, kMaxWidth);
  shape.heads = shape.kv_heads = config.count("n_head", 12, kMaxHeads);
  shape.head_dim = shape.width / shape.heads;
  shape.vocab = config.count("vocab_size", 50257, kMaxVocab);
  shape.context = config.count("n_positions", 1024);
  if (shape.width % shape.heads != 0 || shape.head_dim > kMaxHeadDim) {
    config.refuse("n_head", cat("must divide n_embd into heads of at most ", kMaxHeadDim));
  }
  if (config.flag("add_cross_attention", false)) config.refuse("add_cross_attention", "is not supported");
  model->activation = read_activation(config, "activation_function", "gelu_new");
  const float epsilon = read_epsilon(config, "layer_norm_epsilon", 1e-5);
  const float scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<float>(shape.head_dim)) : 1;
  const bool scale_by_layer = config.flag("scale_attn_by_inverse_layer_idx", false);
  const bool transposed = config.flag("brinco.projections_transposed", true);  // not in a GGUF file

  const auto norm = [&](const std::string& name) {
    return Norm{weights.vector({{name + ".weight", shape.width}}), weights.vector({{name + ".bias", shape.width}}),
                shape.width, epsilon, true};
  };
  const auto linear = [&](const std::string& name, int outputs, int inputs) {
    return transposed ? weights.transposed_linear({name, outputs}, inputs)
                      : weights.linear({{name, outputs}}, inputs, true);
  };

  const std::string root = weights.has("wpe.weight") ? "" : "transformer.";
  model->position_embedding = weights.float_matrix({root + "wpe.weight", shape.context}, shape.width);
  for (int i = 0; i < shape.layers; ++i) {
    const std::string prefix = cat(root, "h.", i, ".");
    Layer& layer = model->layers.emplace_back();
    layer.attention = {i, scale_by_layer ? scale / static_cast<float>(i + 1) : scale};
    layer.attention_norm = norm(prefix + "ln_1");
    layer.projections = linear(prefix + "attn.c_attn", 3 * shape.width, shape.width);
    layer.attention_out = linear(prefix + "attn.c_proj", shape.width, shape.width);
    layer.feed_forward_norm = norm(prefix + "ln_2");
    layer.up = linear(prefix + "mlp.c_fc", shape.feed_forward, shape.width);
    layer.down = linear(prefix + "mlp.c_proj", shape.width, shape.feed_forward);
  }
  model->final_norm = norm(root + "ln_f");
  model->load_embeddings(weights, root + "wte.weight", "lm_head.weight", config.flag("tie_word_embeddings", true));
  return model;
}

}  // namespace brinco
