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

// Immutable weights on one backend.
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelShape& shape() const = 0;

  // Stores every row's keys and values, writes the workspace's taps, and returns the logits of batch.outputs. The
  // logits live in the workspace.
  virtual Rows forward(const ForwardPass& pass) const = 0;

  // Runs the encoder over a whole source, and fills the source's pages for the decoder. It works a slice at a time, by
  // overwriting `slice`, which must be the pass's batch.
  virtual void encode(const ForwardPass& /*pass*/, const Source& /*source*/, Batch& /*slice*/) const {}
};

}  // namespace brinco
