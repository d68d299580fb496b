#pragma once

#include <limits>
#include <optional>
#include <span>

#include "backend/backend.h"
#include "kv/kv_cache.h"
#include "model/model.h"

namespace brinco {

struct RunnerOptions {
  std::optional<DType> kv_type;  // overrides the format of the model's cache groups
  int pages = 0;
  int idle_pages = 0;  // as in PagePool
  int max_rows = 128;  // of one pass
  int contexts = 0;    // as in CacheLayout::size_for
};

// A model with the mutable state that running it takes. Fill batch() through kv(), run(), then read logits.
class Runner {
 public:
  Runner(Backend& backend, const Model& model, const RunnerOptions& options);

  // The model's shape, with the cache format that this runner uses.
  const ModelShape& shape() const { return shape_; }
  int max_rows() const { return max_rows_; }
  KvCache& kv() { return kv_; }
  const KvCache& kv() const { return kv_; }
  Batch& batch() { return batch_; }

  // Runs the batch, waits for the backend, and empties the batch.
  void run();

  // `output` counts the rows that asked for logits in the last pass.
  std::span<const float> logits(int output) { return backend_.read(logits_, output); }
  std::span<Candidate> top_k(int output, std::span<Candidate> best) { return backend_.top_k(logits_, output, best); }

  // Chooses the hidden states that later passes keep for every row: decoder layer numbers, or kFinalStateTap. Taps
  // change no logit. With none, which is the default, passes do no extra work.
  void set_taps(std::span<const int> taps);

  // A row of the last pass in the tap at `index` of those chosen. It is valid until the next backend operation.
  std::span<const float> tap(int index, int row) { return backend_.read(workspace_.tapped(last_rows_, index), row); }

  // All taps of the last pass side by side, on the backend.
  Rows taps() const { return workspace_.tapped(last_rows_); }

  // The model's trained head, or null, and what a pass of it over `batch` works with.
  const Head* head() const { return model_.head(); }
  ForwardPass head_pass(const Batch& batch) { return {backend_, batch, kv_.storage(), workspace_.head()}; }

  // Runs up to `most_rows` of the encoder's remaining rows (EncoderPart) for the sequence, and returns how many. All of
  // them must run before the sequence's first row, and the batch must be empty. A source that takes several calls
  // allocates a buffer in the first, so other sequences may run or be encoded in between.
  int encode(KvSequence& sequence, int most_rows = std::numeric_limits<int>::max());

  // Adds known tokens in passes of their own, without logits. Throws if the cache has no room for them.
  void read(KvSequence& sequence, std::span<const Token> tokens);

 private:
  ForwardPass pass() { return {backend_, batch_, kv_.storage(), workspace_}; }

  Backend& backend_;
  const Model& model_;
  ModelShape shape_;
  int max_rows_;
  KvCache kv_;
  Workspace workspace_;
  Batch batch_;
  Rows logits_;
  int last_rows_ = 0;
};

}  // namespace brinco
