// Per-layer embeddings: each layer gets a short input of its own, which depends on the row's token alone.
#pragma once

#include "model/layer.h"
#include "model/linear.h"
#include "model/weights.h"

namespace brinco {

struct ConfigValues;
struct LlamaSizes;
struct TensorScope;

// Makes the inputs of all the layers, side by side: norm(projection_scale * projection(embedding)), plus the token's
// row of the table times table_scale.
struct PerLayerEmbedding {
  LookupTable table;
  float table_scale = 1;
  Linear projection;
  float projection_scale = 1;
  Norm norm;  // as wide as one layer's input

  // Adds its buffers and its work to the shape.
  void declare(PartNeeds& needs, ModelShape& shape) const;

  // Fills Workspace::layer_inputs.
  void write_layer_inputs(const ForwardPass& pass, Rows embedding) const;
};

// Brings a layer's own input into the residual: projection(activation(gate(x)) * input).
class PerLayerGate final : public FeedForward {
 public:
  struct Spec {
    int layer = 0;
    Activation activation = Activation::kGeluTanh;
    Linear gate;
    Linear projection;
  };

  explicit PerLayerGate(Spec spec) : spec_(std::move(spec)) {}

  void declare(PartNeeds& needs) override { needs.scratch({spec_.gate.outputs}); }
  PartWork work() const override { return {.row_parameters = spec_.gate.parameters() + spec_.projection.parameters()}; }
  void apply(const ForwardPass& pass, Rows in, Rows out, Write write) const override;

 private:
  Spec spec_;
};

// These load the two parts under transformers' names. `input_width` is that of one layer's input.
PerLayerEmbedding load_per_layer_embedding(const ConfigValues& config, const TensorScope& root, const LlamaSizes& sizes,
                                           int input_width);
Sublayer<FeedForward> load_per_layer_gate(const TensorScope& in, PerLayerGate::Spec spec, int width, int input_width);

}  // namespace brinco
