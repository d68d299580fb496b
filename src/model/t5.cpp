// T5, and its version 1.1, which Flan-T5 is. Defaults are transformers'.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "model/families.h"
#include "model/relative_bias.h"
#include "model/transformer.h"

namespace brinco {
namespace {

// Positions are relative, so the model sets no limit. This one bounds an encoder's pass, which holds up other requests.
constexpr int kContext = 4096;
constexpr int kMaxContext = 1 << 16;
constexpr int kMaxEncoded = 1 << 30;  // floats, which an int must be able to count

struct AttentionBlock {
  Norm norm;
  Linear queries;  // in a decoder's self-attention, followed by keys and values
  Linear keys_values;
  Linear out;
};

struct Block {
  AttentionBlock self;
  AttentionBlock cross;  // only in the decoder
  Norm feed_forward_norm;
  Linear up;  // gate then up, if gated
  Linear down;
};

struct Stack {
  std::vector<Block> blocks;
  BiasTable bias;
  Norm final_norm;
};

// The steps that both stacks take, on the rows `x` of one batch.
struct Pass {
  Backend& backend;
  const Batch& batch;
  KvStore& store;
  Workspace& workspace;
  Rows x;

  // 0 for queries, 1 for keys and 2 for values.
  Rows projection(int number) const {
    const int width = workspace.attended.width;
    return workspace.projections.top(x.count).columns(number * width, width);
  }

  Rows normalised(const Norm& norm) const {
    backend.normalise(norm, x, workspace.normalised.top(x.count));
    return workspace.normalised.top(x.count);
  }

  void project_queries(const AttentionBlock& block) const {
    block.queries.apply(backend, normalised(block.norm), projection(0), Write::kReplace);
  }

  void store_kv(int layer) const { backend.store_kv(projection(1), projection(2), batch, layer, store); }

  void project_and_store_kv(const AttentionBlock& block, Rows in, int layer) const {
    block.keys_values.apply(backend, in, projection(1), Write::kReplace);
    store_kv(layer);
  }

  void attend(const AttentionBlock& block, const Attention& attention) const {
    backend.attend(projection(0), batch, attention, store, workspace.attended.top(x.count));
    block.out.apply(backend, workspace.attended.top(x.count), x, Write::kAdd);
  }

  void feed_forward(const Block& block, Activation activation, bool gated) const {
    const Rows hidden = workspace.hidden.top(x.count).columns(0, workspace.hidden.width / 2);
    const Rows factor = hidden.columns(hidden.width, hidden.width);
    block.up.apply(backend, normalised(block.feed_forward_norm), hidden, Write::kReplace);
    backend.activate(activation, hidden, gated ? &factor : nullptr);
    block.down.apply(backend, hidden, x, Write::kAdd);
  }
};

struct T5 final : Model {
  ModelShape sizes;
  std::unique_ptr<Matrix> embedding;
  std::unique_ptr<Matrix> head;  // null when tied to the embedding
  Stack encoder;
  Stack decoder;
  Activation activation = Activation::kRelu;
  bool gated = false;

  const ModelShape& shape() const override { return sizes; }

  // Each layer goes over the whole source twice, a pass's rows at a time: for its keys and values, then for the rest.
  // Those borrow the place of the first decoder layer's, so the encoder needs no cache of its own.
  void encode(Backend& backend, const Source& source, Batch& slice, KvStore& store,
              Workspace& workspace) const override {
    const auto sweep = [&](const auto& work) {
      const int slices = ceil_div(source.size(), workspace.residual.count);
      for (int left = slices, first = 0; left > 0; --left, first += slice.size()) {
        slice.assign(source, first, ceil_div(source.size() - first, left));
        work(Pass{backend, slice, store, workspace, workspace.encoded.from(first).top(slice.size())});
      }
    };
    sweep([&](const Pass& pass) { backend.embed(*embedding, slice.tokens, pass.x, Write::kReplace); });
    for (const Block& block : encoder.blocks) {
      sweep([&](const Pass& pass) { pass.project_and_store_kv(block.self, pass.normalised(block.self.norm), 0); });
      sweep([&](const Pass& pass) {
        pass.project_queries(block.self);
        pass.attend(block.self, {.layer = 0, .over_source = true, .bias = encoder.bias.view()});
        pass.feed_forward(block, activation, gated);
      });
    }
    sweep([&](const Pass& pass) {
      const Rows output = pass.normalised(encoder.final_norm);
      for (int i = 0; i < sizes.layers; ++i) pass.project_and_store_kv(decoder.blocks[i].cross, output, i);
    });
  }

  Rows forward(Backend& backend, const Batch& batch, KvStore& store, Workspace& workspace) const override {
    const Pass pass{backend, batch, store, workspace, workspace.residual.top(batch.size())};
    const Rows logits = workspace.logits.top(static_cast<int>(batch.outputs.size()));
    backend.embed(*embedding, batch.tokens, pass.x, Write::kReplace);
    for (int i = 0; i < sizes.layers; ++i) {
      const Block& block = decoder.blocks[i];
      pass.project_queries(block.self);
      pass.store_kv(i);
      if (i + 1 == sizes.layers && logits.count == 0) return logits;
      pass.attend(block.self, {.layer = i, .bias = decoder.bias.view()});
      pass.project_queries(block.cross);
      pass.attend(block.cross, {.layer = i, .over_source = true});
      pass.feed_forward(block, activation, gated);
    }
    backend.keep_rows(pass.x, batch.outputs);
    const Rows x = pass.x.top(logits.count);
    backend.normalise(decoder.final_norm, x, x);
    backend.multiply(head ? *head : *embedding, nullptr, x, logits, Write::kReplace);
    return logits;
  }
};

ModelShape read_shape(const ConfigValues& config) {
  ModelShape shape{.overflows_f16 = true};
  shape.encoder_layers = config.count("num_layers", 6, kMaxLayers);
  shape.layers = config.count("num_decoder_layers", shape.encoder_layers, kMaxLayers);
  shape.width = config.count("d_model", 512, kMaxWidth);
  shape.feed_forward = config.count("d_ff", 2048, kMaxWidth);
  shape.heads = shape.kv_heads = config.count("num_heads", 8, kMaxHeads);
  shape.head_dim = config.count("d_kv", 64, kMaxHeadDim);
  shape.vocab = config.count("vocab_size", 32128, kMaxVocab);
  shape.context = std::max(kContext, config.count("n_positions", kContext, kMaxContext));
  if (std::int64_t{shape.context} * shape.width > kMaxEncoded) {
    config.refuse("n_positions", cat("times d_model must be at most ", kMaxEncoded));
  }
  const double start = config.number("decoder_start_token_id", config.number("pad_token_id", 0));
  if (!(start >= 0 && start < shape.vocab) || start != std::floor(start)) {
    config.refuse("decoder_start_token_id", cat("must be a token below ", shape.vocab, ", not ", start));
  }
  shape.start_token = static_cast<Token>(start);
  return shape;
}

// feed_forward_proj implies two settings, and transformers lets a config state either outright.
void read_feed_forward(const ConfigValues& config, T5& model) {
  const std::string kind = config.text("feed_forward_proj", "relu");
  const bool gated = kind.starts_with("gated-");
  const std::string implied = kind == "gated-gelu" ? "gelu_new" : kind.substr(gated ? kind.find('-') + 1 : 0);
  model.gated = config.flag("is_gated_act", gated);
  model.activation = config.has("dense_act_fn")
                         ? read_activation(config, "dense_act_fn", "")
                         : read_activation({.origin = config.origin}, "feed_forward_proj", implied);
}

void load_embeddings(const ConfigValues& config, Weights& weights, T5& model) {
  const std::string head = "lm_head.weight";
  const bool tied = config.flag("tie_word_embeddings", true);
  std::string name = "shared.weight";
  for (const std::string other : {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}) {
    if (!weights.has(name) && weights.has(other)) name = other;
  }
  if (tied && !weights.has(name) && weights.has(head)) name = head;
  model.embedding = weights.matrix({name, model.sizes.vocab}, model.sizes.width);
  // transformers 5 saves every T5 as tied, and still uses a stored head that differs.
  if (name == head || (weights.has(head) ? weights.equal(name, head) : tied)) return;
  model.head = weights.matrix({head, model.sizes.vocab}, model.sizes.width);
}

Stack load_stack(const ConfigValues& config, Weights& weights, const T5& model, Sight sight, float output_scale) {
  const ModelShape& shape = model.sizes;
  const bool decoder = sight == Sight::kBackwards;
  const std::string root = decoder ? "decoder." : "encoder.";
  const int inner = shape.heads * shape.head_dim;
  const float epsilon = read_epsilon(config, "layer_norm_epsilon", 1e-6);
  const auto norm = [&](const std::string& name, float scale = 1) {
    std::vector<float> weight = weights.values(name + "layer_norm.weight", {shape.width});
    for (float& value : weight) value *= scale;
    return Norm{.weight = weights.buffer(weight), .width = shape.width, .epsilon = epsilon};
  };
  const auto linear = [&](const std::string& prefix, std::vector<Weights::Part> parts, int inputs) {
    for (Weights::Part& part : parts) part.name = prefix + part.name;
    return weights.linear(parts, inputs, false);
  };
  const auto attention = [&](const std::string& layer, const char* name, bool stacked) {
    AttentionBlock block{.norm = norm(layer)};
    if (stacked) {
      block.queries = linear(layer + name, {{"q", inner}, {"k", inner}, {"v", inner}}, shape.width);
    } else {
      block.queries = linear(layer + name, {{"q", inner}}, shape.width);
      block.keys_values = linear(layer + name, {{"k", inner}, {"v", inner}}, shape.width);
    }
    block.out = linear(layer + name, {{"o", shape.width}}, inner);
    return block;
  };

  Stack stack;
  stack.bias = load_relative_bias(
      config, weights, root + "block.0.layer.0.SelfAttention.relative_attention_bias.weight", shape.heads, sight);
  for (int i = 0; i < (decoder ? shape.layers : shape.encoder_layers); ++i) {
    const auto layer = [&](int number) { return cat(root, "block.", i, ".layer.", number, "."); };
    Block& block = stack.blocks.emplace_back();
    block.self = attention(layer(0), "SelfAttention.", decoder);
    if (decoder) block.cross = attention(layer(1), "EncDecAttention.", false);
    block.feed_forward_norm = norm(layer(decoder ? 2 : 1));
    const std::string dense = layer(decoder ? 2 : 1) + "DenseReluDense.";
    block.up = model.gated ? linear(dense, {{"wi_0", shape.feed_forward}, {"wi_1", shape.feed_forward}}, shape.width)
                           : linear(dense, {{"wi", shape.feed_forward}}, shape.width);
    block.down = linear(dense, {{"wo", shape.width}}, shape.feed_forward);
  }
  stack.final_norm = norm(root + "final_", output_scale);
  return stack;
}

}  // namespace

std::unique_ptr<Model> load_t5(const ConfigValues& config, Weights& weights) {
  auto model = std::make_unique<T5>();
  model->sizes = read_shape(config);
  read_feed_forward(config, *model);
  load_embeddings(config, weights, *model);
  // Only the original scales its output. Older configs say so by tying the head, and newer ones outright.
  const bool scaled = config.flag("scale_decoder_outputs", config.flag("tie_word_embeddings", true));
  const float scale = scaled ? 1 / std::sqrt(static_cast<float>(model->sizes.width)) : 1;
  model->encoder = load_stack(config, weights, *model, Sight::kBothWays, 1);
  model->decoder = load_stack(config, weights, *model, Sight::kBackwards, scale);
  return model;
}

}  // namespace brinco
