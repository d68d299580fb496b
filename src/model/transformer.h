// The model that every family assembles: embeddings, a stack of layers, an output head, and perhaps an encoder.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/layer.h"
#include "model/per_layer_embedding.h"
#include "model/rope.h"
#include "model/weights.h"

namespace brinco {

struct LayerStack {
  std::vector<Layer> layers;
  Norm final_norm;
};

// Reads the prompt before the decoder starts. Its mixers attend to the source.
struct Encoder {
  LayerStack stack;
  Token start_token = 0;  // the decoder's first token
};

struct TransformerSpec {
  int width = 0;
  int vocab = 0;
  int context = 0;
  DType cache_format = DType::kF16;  // unless the user chooses another
  std::unique_ptr<Matrix> embedding;
  float embedding_scale = 1;
  std::unique_ptr<Matrix> position_embedding;  // null for none
  std::optional<PerLayerEmbedding> per_layer_embedding;
  RopeSet ropes;
  LayerStack decoder;
  std::optional<Encoder> encoder;
  std::unique_ptr<Matrix> head;  // null when tied to the embedding
  float logit_cap = 0;           // for Backend::soft_cap; 0 for none

  // Loads `embedding` and `head`. Tied weights are held once, whichever names they are stored under.
  void load_embeddings(Weights& weights, const std::string& embedding_name, const std::string& head_name, bool tied);
};

// The model's shape follows from what its parts declare. The decoder's first mixer must store.
std::unique_ptr<Model> make_transformer(TransformerSpec spec);

}  // namespace brinco
