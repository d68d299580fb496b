#pragma once

#include "backend/backend.h"
#include "batch/batch.h"
#include "kv/cache_storage.h"
#include "model/shape.h"
#include "model/workspace.h"

namespace brinco {

// What a model and its parts work with during one pass.
struct ForwardPass {
  Backend& backend;
  const Batch& batch;
  CacheStorage& cache;
  Workspace& workspace;
};

// A part of the encoder's work on one source. That work is divided into as many equal *rows* as the source has tokens,
// so a row costs about what one token does on its way through all the layers.
struct EncoderPart {
  Source source;
  Rows state;  // the residual of every token, which the caller keeps from one part to the next
  int first_row = 0;
  int rows = 0;
};

// The matrices that a trained head shares with its target. They are null without a backend.
struct TokenMatrices {
  const Matrix* embedding = nullptr;
  float embedding_scale = 1;
  const Matrix* output = nullptr;
};

class Head;

// Immutable weights on one backend.
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelShape& shape() const = 0;

  // Stores every row's keys and values, writes the workspace's taps, and returns the logits of batch.outputs. The
  // logits live in the workspace.
  virtual Rows forward(const ForwardPass& pass) const = 0;

  // Runs a part of the encoder. Once all parts have run, in order, the source's pages are ready for the decoder. Where
  // the parts are cut changes no bit. It works a slice at a time, by overwriting `slice`, which must be the pass's
  // batch.
  virtual void encode(const ForwardPass& /*pass*/, const EncoderPart& /*part*/, Batch& /*slice*/) const {}

  virtual TokenMatrices token_matrices() const { return {}; }

  // The trained head that is attached, or null.
  virtual const Head* head() const { return nullptr; }
};

}  // namespace brinco
