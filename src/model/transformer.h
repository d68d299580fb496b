// The pre-norm decoder that families assemble from their own tensors. Null parts are skipped.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/config_values.h"
#include "model/model.h"
#include "model/rope.h"
#include "model/weights.h"

namespace brinco {

inline constexpr int kMaxRopes = 2;

struct Layer {
  Norm attention_norm;
  Linear projections;  // queries, keys, values
  Norm query_norm;
  Norm key_norm;
  int rope = 0;  // which of the model's, if it has any
  Attention attention;
  Linear attention_out;
  Norm attention_out_norm;  // before the sum with the residual, like down_norm
  Norm feed_forward_norm;
  Linear up;  // gate then up, if gated
  Linear down;
  Norm down_norm;
};

struct Transformer final : Model {
  ModelShape sizes;
  std::unique_ptr<Matrix> embedding;
  float embedding_scale = 1;
  std::unique_ptr<Matrix> position_embedding;
  std::vector<Rope> ropes;  // at most kMaxRopes
  std::vector<Layer> layers;
  Activation activation = Activation::kSilu;
  bool gated = false;
  Norm final_norm;
  std::unique_ptr<Matrix> head;  // null when tied to the embedding

  const ModelShape& shape() const override { return sizes; }
  Rows forward(Backend& backend, const Batch& batch, KvStore& store, Workspace& workspace) const override;

  // Loads `embedding` and `head`. Tied weights are held once, whichever names they are stored under.
  void load_embeddings(Weights& weights, const std::string& embedding_name, const std::string& head_name, bool tied);
};

// Limits on a config's sizes, which keep every product of two of them inside an int.
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadDim = 512;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxVocab = 1 << 21;

Activation read_activation(const ConfigValues& config, const std::string& key, const std::string& fallback);
float read_epsilon(const ConfigValues& config, const std::string& key, double fallback);

}  // namespace brinco
