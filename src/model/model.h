#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "batch/batch.h"
#include "model/shape.h"

namespace brinco {

// The buffers of one pass, kept between passes so that a step allocates nothing.
struct Workspace {
  Workspace(Backend& backend, const ModelShape& shape, int max_rows);

  std::vector<std::unique_ptr<Buffer>> buffers;
  std::vector<float> host;  // as large as `turns`
  Rows residual;
  Rows normalised;
  Rows projections;  // queries, keys, values
  Rows attended;
  Rows hidden;  // twice the feed-forward width
  Rows turns;   // a head wide for each rope
  Rows logits;
  Rows encoded;  // a row for each token of the context, if the model has an encoder
};

// Immutable weights on one backend.
class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelShape& shape() const = 0;

  // Stores every row's keys and values, and returns the logits of batch.outputs, which live in the workspace.
  virtual Rows forward(Backend& backend, const Batch& batch, KvStore& store, Workspace& workspace) const = 0;

  // Runs the encoder, and stores the keys and values that each decoder layer takes from it in the source's pages.
  // `slice` is scratch space.
  virtual void encode(Backend& /*backend*/, const Source& /*source*/, Batch& /*slice*/, KvStore& /*store*/,
                      Workspace& /*workspace*/) const {}
};

inline KvShape kv_shape(const ModelShape& shape, DType type) {
  return {shape.layers, shape.kv_heads, shape.head_dim, type};
}

}  // namespace brinco
