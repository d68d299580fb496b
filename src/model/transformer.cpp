#include "model/transformer.h"

#include "base/fail.h"

namespace brinco {
namespace {

// `turns` may be narrower than a head, and leaves the rest of each head alone.
void rotate_heads(Backend& backend, Rows heads, int head_dim, Rows turns) {
  if (turns.width == head_dim) return backend.rotate(heads, turns);
  for (int first = 0; first < heads.width; first += head_dim) backend.rotate(heads.columns(first, turns.width), turns);
}

// x += norm(linear(in)), where the norm may be absent.
void add_block(Backend& backend, const Linear& linear, const Norm& norm, Rows in, Rows scratch, Rows x) {
  if (!norm.weight) return linear.apply(backend, in, x, Write::kAdd);
  linear.apply(backend, in, scratch, Write::kReplace);
  backend.normalise(norm, scratch, scratch);
  backend.scale(scratch, 1, x, Write::kAdd);
}

}  // namespace

Workspace::Workspace(Backend& backend, const ModelShape& shape, int max_rows)
    : host(static_cast<std::size_t>(max_rows) * kMaxRopes * shape.head_dim) {
  const auto rows = [&](int width, int stride) {
    buffers.push_back(backend.allocate(static_cast<std::size_t>(max_rows) * stride));
    return Rows{buffers.back().get(), max_rows, width, stride};
  };
  // An odd number of cache lines from row to row, so that a column does not fall into one cache set.
  const auto spaced = [&](int width) { return rows(width, (ceil_div(width, 16) | 1) * 16); };
  residual = spaced(shape.width);
  normalised = spaced(shape.width);
  projections = spaced((shape.heads + 2 * shape.kv_heads) * shape.head_dim);
  attended = spaced(shape.heads * shape.head_dim);
  hidden = spaced(2 * shape.feed_forward);
  turns = rows(kMaxRopes * shape.head_dim, kMaxRopes * shape.head_dim);
  logits = spaced(shape.vocab);
  if (shape.has_encoder()) {
    buffers.push_back(backend.allocate(static_cast<std::size_t>(shape.context) * residual.stride));
    encoded = {buffers.back().get(), shape.context, shape.width, residual.stride};
  }
  backend.expect_rows(max_rows);
}

Rows Transformer::forward(Backend& backend, const Batch& batch, KvStore& store, Workspace& workspace) const {
  int rows = batch.size();
  const int query_width = sizes.heads * sizes.head_dim;
  const int key_width = sizes.kv_heads * sizes.head_dim;
  const Rows projections = workspace.projections.top(rows);
  const Rows queries = projections.columns(0, query_width);
  const Rows keys = projections.columns(query_width, key_width);
  const Rows values = projections.columns(query_width + key_width, key_width);
  const Rows logits = workspace.logits.top(static_cast<int>(batch.outputs.size()));

  Rows x = workspace.residual.top(rows);
  backend.embed(*embedding, batch.tokens, x, Write::kReplace);
  if (embedding_scale != 1) backend.scale(x, embedding_scale, x, Write::kReplace);
  if (position_embedding) backend.embed(*position_embedding, batch.positions, x, Write::kAdd);
  if (!ropes.empty()) {
    const auto turns = std::span(workspace.host).first(rows * workspace.turns.stride);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < std::ssize(ropes); ++i) {
        ropes[i].fill(batch.positions[row], turns.subspan(row * workspace.turns.stride + i * sizes.head_dim));
      }
    }
    backend.write(turns, *workspace.turns.buffer);
  }

  for (const Layer& layer : layers) {
    const bool last = &layer == &layers.back();
    backend.normalise(layer.attention_norm, x, workspace.normalised.top(rows));
    layer.projections.apply(backend, workspace.normalised.top(rows), projections, Write::kReplace);
    if (layer.query_norm.weight) backend.normalise(layer.query_norm, queries, queries);
    if (layer.key_norm.weight) backend.normalise(layer.key_norm, keys, keys);
    if (!ropes.empty()) {
      rotate_heads(backend, projections.columns(0, query_width + key_width), sizes.head_dim,
                   workspace.turns.columns(layer.rope * sizes.head_dim, ropes[layer.rope].width()));
    }
    backend.store_kv(keys, values, batch, layer.attention.layer, store);
    if (last && logits.count == 0) return logits;
    backend.attend(queries, batch, layer.attention, store, workspace.attended.top(rows));
    if (last) {
      // Past this point a row serves only its own logits.
      backend.keep_rows(x, batch.outputs);
      backend.keep_rows(workspace.attended, batch.outputs);
      rows = logits.count;
      x = x.top(rows);
    }
    const Rows normalised = workspace.normalised.top(rows);
    add_block(backend, layer.attention_out, layer.attention_out_norm, workspace.attended.top(rows), normalised, x);

    const Rows hidden = workspace.hidden.top(rows).columns(0, sizes.feed_forward);
    const Rows factor = hidden.columns(sizes.feed_forward, sizes.feed_forward);
    backend.normalise(layer.feed_forward_norm, x, normalised);
    layer.up.apply(backend, normalised, hidden, Write::kReplace);
    backend.activate(activation, hidden, gated ? &factor : nullptr);
    add_block(backend, layer.down, layer.down_norm, hidden, normalised, x);
  }

  backend.normalise(final_norm, x, x);
  backend.multiply(head ? *head : *embedding, nullptr, x, logits, Write::kReplace);
  return logits;
}

void Transformer::load_embeddings(Weights& weights, const std::string& embedding_name, const std::string& head_name,
                                  bool tied) {
  const bool has_embedding = weights.has(embedding_name);
  const bool has_head = weights.has(head_name);
  // As in transformers, two stored tensors that differ are both used, whatever the config says.
  if (tied && has_embedding && has_head) tied = weights.equal(embedding_name, head_name);
  embedding =
      weights.matrix({tied && has_head && !has_embedding ? head_name : embedding_name, sizes.vocab}, sizes.width);
  if (!tied) head = weights.matrix({head_name, sizes.vocab}, sizes.width);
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

}  // namespace brinco
