// T5, and its version 1.1, which Flan-T5 is. Defaults are transformers'.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "model/families.h"
#include "model/loading.h"

namespace brinco {
namespace {

// Positions are relative, so the model sets no limit. This one bounds the encoder's buffer and its quadratic work.
constexpr int kT5Context = 4096;
constexpr int kMaxT5Context = 1 << 16;
constexpr int kMaxEncoderFloats = 1 << 30;  // an int must be able to index the encoder's residual

// What the layers of both stacks share.
struct T5Settings {
  int width = 0;
  int feed_forward = 0;
  AttentionSizes attention;
  Activation activation = Activation::kRelu;
  bool gated = false;
};

T5Settings read_t5_settings(const ConfigValues& config) {
  T5Settings t5;
  t5.width = config.count("d_model", 512, kMaxWidth);
  t5.feed_forward = config.count("d_ff", 2048, kMaxWidth);
  t5.attention.heads = t5.attention.kv_heads = config.count("num_heads", 8, kMaxHeads);
  t5.attention.head_dim = config.count("d_kv", 64, kMaxHeadDim);
  // feed_forward_proj implies the activation and the gating, but a config may also state either one directly.
  const std::string kind = config.text("feed_forward_proj", "relu");
  const bool gated = kind.starts_with("gated-");
  const std::string implied = kind == "gated-gelu" ? "gelu_new" : kind.substr(gated ? kind.find('-') + 1 : 0);
  t5.gated = config.flag("is_gated_act", gated);
  t5.activation = config.has("dense_act_fn") ? read_activation(config, "dense_act_fn", "")
                                             : read_activation({.origin = config.origin}, "feed_forward_proj", implied);
  return t5;
}

int read_t5_context(const ConfigValues& config, int width) {
  const int context = std::max(kT5Context, config.count("n_positions", kT5Context, kMaxT5Context));
  if (std::int64_t{context} * width > kMaxEncoderFloats) {
    config.refuse("n_positions", cat("times d_model must be at most ", kMaxEncoderFloats));
  }
  return context;
}

Token read_start_token(const ConfigValues& config, int vocab) {
  const double start = config.number("decoder_start_token_id", config.number("pad_token_id", 0));
  if (!(start >= 0 && start < vocab) || start != std::floor(start)) {
    config.refuse("decoder_start_token_id", cat("must be a token below ", vocab, ", not ", start));
  }
  return static_cast<Token>(start);
}

void load_t5_embeddings(const ConfigValues& config, Weights& weights, TransformerSpec& model) {
  const std::string head = "lm_head.weight";
  const bool tied = config.flag("tie_word_embeddings", true);
  std::string name = "shared.weight";
  for (const std::string other : {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}) {
    if (!weights.has(name) && weights.has(other)) name = other;
  }
  if (tied && !weights.has(name) && weights.has(head)) name = head;
  model.embedding = weights.matrix({name, model.vocab}, model.width);
  // transformers 5 saves every T5 as tied, and still uses a stored head that differs.
  if (name == head || (weights.has(head) ? weights.equal(name, head) : tied)) return;
  model.head = weights.matrix({head, model.vocab}, model.width);
}

Sublayer<Mixer> load_t5_self_attention(const TensorScope& in, const T5Settings& t5,
                                       std::shared_ptr<const BiasTable> bias) {
  const TensorScope tensors = in.nested("SelfAttention");
  const int inner = t5.attention.query_width();
  SelfAttention::Spec attention{.sizes = t5.attention, .bias = std::move(bias)};
  attention.qkv = tensors.linear({{"q", inner}, {"k", inner}, {"v", inner}}, t5.width);
  attention.output = tensors.linear({{"o", t5.width}}, inner);
  return {in.rms_norm("layer_norm", t5.width), std::make_unique<SelfAttention>(std::move(attention))};
}

// Only the encoder's has a bias.
Sublayer<Mixer> load_t5_source_attention(const TensorScope& in, const T5Settings& t5,
                                         std::shared_ptr<const BiasTable> encoder_bias = nullptr) {
  const bool in_encoder = encoder_bias != nullptr;
  const TensorScope tensors = in.nested(in_encoder ? "SelfAttention" : "EncDecAttention");
  const int inner = t5.attention.query_width();
  SourceAttention::Spec attention{.sizes = t5.attention, .in_encoder = in_encoder, .bias = std::move(encoder_bias)};
  attention.query = tensors.linear({{"q", inner}}, t5.width);
  attention.key_value = tensors.linear({{"k", inner}, {"v", inner}}, t5.width);
  attention.output = tensors.linear({{"o", t5.width}}, inner);
  return {in.rms_norm("layer_norm", t5.width), std::make_unique<SourceAttention>(std::move(attention))};
}

Sublayer<FeedForward> load_t5_feed_forward(const TensorScope& in, const T5Settings& t5) {
  const TensorScope tensors = in.nested("DenseReluDense");
  DenseFeedForward::Spec dense{.activation = t5.activation, .gated = t5.gated};
  dense.up = t5.gated ? tensors.linear({{"wi_0", t5.feed_forward}, {"wi_1", t5.feed_forward}}, t5.width)
                      : tensors.linear({{"wi", t5.feed_forward}}, t5.width);
  dense.down = tensors.linear({{"wo", t5.width}}, t5.feed_forward);
  return {in.rms_norm("layer_norm", t5.width), std::make_unique<DenseFeedForward>(std::move(dense))};
}

}  // namespace

std::unique_ptr<Model> load_t5(const ConfigValues& config, Weights& weights) {
  const int encoder_layers = config.count("num_layers", 6, kMaxLayers);
  const int decoder_layers = config.count("num_decoder_layers", encoder_layers, kMaxLayers);
  const T5Settings t5 = read_t5_settings(config);
  TransformerSpec model{.width = t5.width,
                        .vocab = config.count("vocab_size", 32128, kMaxVocab),
                        .context = read_t5_context(config, t5.width),
                        .cache_format = DType::kF32};  // T5's activations can overflow F16
  Encoder& encoder = model.encoder.emplace(Encoder{.start_token = read_start_token(config, model.vocab)});
  load_t5_embeddings(config, weights, model);

  const TensorScope root{weights, "", read_epsilon(config, "layer_norm_epsilon", 1e-6)};
  const auto sublayer = [&](const char* stack, int block, int number) {
    return root.nested(cat(stack, ".block.", block, ".layer.", number));
  };
  // The first block holds the bias for its whole stack.
  const auto load_bias = [&](const char* stack, BiasDirection direction) {
    const std::string name = sublayer(stack, 0, 0).prefix + "SelfAttention.relative_attention_bias.weight";
    return std::make_shared<const BiasTable>(load_relative_bias(config, weights, name, t5.attention.heads, direction));
  };

  const auto encoder_bias = load_bias("encoder", BiasDirection::kBidirectional);
  for (int i = 0; i < encoder_layers; ++i) {
    Sublayer<Mixer> attention = load_t5_source_attention(sublayer("encoder", i, 0), t5, encoder_bias);
    encoder.stack.layers.emplace_back(std::move(attention), load_t5_feed_forward(sublayer("encoder", i, 1), t5));
  }
  encoder.stack.final_norm = root.rms_norm("encoder.final_layer_norm", t5.width);

  const auto decoder_bias = load_bias("decoder", BiasDirection::kCausal);
  for (int i = 0; i < decoder_layers; ++i) {
    Sublayer<Mixer> self = load_t5_self_attention(sublayer("decoder", i, 0), t5, decoder_bias);
    Sublayer<Mixer> cross = load_t5_source_attention(sublayer("decoder", i, 1), t5);
    model.decoder.layers.emplace_back(std::move(self), load_t5_feed_forward(sublayer("decoder", i, 2), t5))
        .mixers.push_back(std::move(cross));
  }
  // Only the original T5 scales its output. Older configs say so by tying the head, and newer ones with a key.
  const bool scaled = config.flag("scale_decoder_outputs", config.flag("tie_word_embeddings", true));
  const float output_scale = scaled ? 1 / std::sqrt(static_cast<float>(t5.width)) : 1;
  model.decoder.final_norm = root.rms_norm("decoder.final_layer_norm", t5.width, output_scale);
  return make_transformer(std::move(model));
}

}  // namespace brinco
