#pragma once

#include <span>

#include "backend/backend.h"
#include "kv/kv_cache.h"
#include "model/model.h"

namespace brinco {

struct RunnerOptions {
  DType kv_type = DType::kF16;
  int pages = 0;
  int idle_pages = 0;  // as in PagePool
  int max_rows = 128;  // of one pass
};

// A model with the mutable state that running it takes. Fill batch() through kv(), run(), then read logits.
class Runner {
 public:
  Runner(Backend& backend, const Model& model, const RunnerOptions& options);

  const ModelShape& shape() const { return model_.shape(); }
  int max_rows() const { return max_rows_; }
  KvCache& kv() { return kv_; }
  const KvCache& kv() const { return kv_; }
  Batch& batch() { return batch_; }

  // Runs the batch to its end and empties it.
  void run();

  // `output` counts the rows that asked for logits in the last pass.
  std::span<const float> logits(int output) { return backend_.read(logits_, output); }
  std::span<Candidate> top_k(int output, std::span<Candidate> best) { return backend_.top_k(logits_, output, best); }

  // Encodes the sequence's source unless that has been done, and returns how many tokens it read. It must come before
  // the sequence's first row, and while the batch is empty.
  int encode(KvSequence& sequence);

  // Adds known tokens in passes of their own, without logits. Room must have been reserved or be there.
  void read(KvSequence& sequence, std::span<const Token> tokens);

 private:
  Backend& backend_;
  const Model& model_;
  int max_rows_;
  KvCache kv_;
  Workspace workspace_;
  Batch batch_;
  Rows logits_;
};

}  // namespace brinco
