#include "model/runner.h"

#include <algorithm>

#include "base/fail.h"

namespace brinco {
namespace {

ModelShape with_cache_format(ModelShape shape, std::optional<DType> format) {
  if (format) shape.set_cache_format(*format);
  return shape;
}

}  // namespace

Runner::Runner(Backend& backend, const Model& model, const RunnerOptions& options)
    : backend_(backend),
      model_(model),
      shape_(with_cache_format(model.shape(), options.kv_type)),
      max_rows_(options.max_rows),
      kv_(backend, shape_.cache, options.pages, options.idle_pages, options.contexts),
      workspace_(backend, shape_, options.max_rows) {
  batch_.reserve(max_rows_);
}

void Runner::run() {
  if (batch_.size() > max_rows_) fail("a pass of ", batch_.size(), " rows is over the limit of ", max_rows_);
  logits_ = model_.forward(pass());
  last_rows_ = batch_.size();
  backend_.finish();
  batch_.clear();
}

void Runner::set_taps(std::span<const int> taps) {
  for (const int tap : taps) {
    if (tap != kFinalStateTap && (tap < 0 || tap >= shape_.layers)) {
      fail("cannot tap layer ", tap, ": the model has layers 0 to ", shape_.layers - 1);
    }
  }
  workspace_.set_taps(taps);
}

int Runner::encode(KvSequence& sequence, int most_rows) {
  const int rows = std::min(sequence.unencoded(), most_rows);
  if (rows == 0) return 0;
  const int tokens = sequence.source().size();
  Rows state = workspace_.encoder_residual();
  if (tokens > state.count) fail("an input of ", tokens, " tokens is over the encoder's limit of ", state.count);
  if (rows < tokens) {
    std::unique_ptr<Buffer>& own = sequence.encoder_state();
    if (!own) own = backend_.allocate(static_cast<std::size_t>(tokens) * state.stride);
    state.buffer = own.get();
  }
  model_.encode(pass(), {sequence.source(), state.top(tokens), tokens - sequence.unencoded(), rows}, batch_);
  backend_.finish();
  batch_.clear();
  kv_.commit_source(sequence, rows);
  return rows;
}

void Runner::read(KvSequence& sequence, std::span<const Token> tokens) {
  while (!tokens.empty()) {
    const int rows = kv_.trunk_limit(sequence, std::min(static_cast<int>(tokens.size()), max_rows_));
    if (!kv_.reserve(sequence, rows)) fail("the KV cache has no room for ", rows, " more tokens");
    kv_.add_trunk(sequence, tokens.first(rows), 0, batch_);
    run();
    kv_.commit(sequence);
    tokens = tokens.subspan(rows);
  }
}

}  // namespace brinco
