#include "model/per_layer_embedding.h"

#include <cmath>

#include "model/loading.h"

namespace brinco {

void PerLayerEmbedding::declare(PartNeeds& needs, ModelShape& shape) const {
  needs.scratch({projection.outputs});
  shape.workspace.layer_inputs = projection.outputs;
  shape.work.row_parameters += projection.parameters();
  shape.work.lookup_parameters = table.parameters;
  shape.work.lookup_bytes = static_cast<double>(table.bytes);
}

void PerLayerEmbedding::write_layer_inputs(const ForwardPass& pass, Rows embedding) const {
  const Rows inputs = pass.workspace.layer_inputs(embedding.count);
  projection.apply(pass.backend, embedding, inputs, Write::kReplace);
  pass.backend.scale(inputs, projection_scale, inputs, Write::kReplace);
  pass.backend.normalise(norm, inputs, inputs);
  const Rows looked_up = pass.workspace.scratch(0, inputs.count, inputs.width);
  pass.backend.embed(*table.matrix, pass.batch.tokens, looked_up, Write::kReplace);
  pass.backend.scale(looked_up, table_scale, inputs, Write::kAdd);
}

void PerLayerGate::apply(const ForwardPass& pass, Rows in, Rows out, Write write) const {
  const int width = spec_.gate.outputs;
  const Rows hidden = pass.workspace.scratch(0, in.count, width);
  const Rows input = pass.workspace.layer_inputs(in.count).columns(spec_.layer * width, width);
  spec_.gate.apply(pass.backend, in, hidden, Write::kReplace);
  pass.backend.activate(spec_.activation, hidden, &input);
  spec_.projection.apply(pass.backend, hidden, out, write);
}

// The table and the projection each give half of an input's variance.
PerLayerEmbedding load_per_layer_embedding(const ConfigValues& config, const TensorScope& root, const LlamaSizes& sizes,
                                           int input_width) {
  const int tokens = config.count("vocab_size_per_layer_input", 262144, kMaxVocab);
  if (tokens < sizes.vocab) config.refuse("vocab_size_per_layer_input", "must be at least vocab_size");
  const int all_layers = sizes.layers * input_width;
  return {.table = root.weights.lookup_table({root.prefix + "embed_tokens_per_layer.weight", tokens}, all_layers),
          .table_scale = std::sqrt(static_cast<float>(input_width) / 2),
          .projection = root.linear({{"per_layer_model_projection", all_layers}}, sizes.width),
          .projection_scale = 1 / std::sqrt(static_cast<float>(sizes.width)),
          .norm = root.rms_norm("per_layer_projection_norm", input_width, std::sqrt(0.5F))};
}

Sublayer<FeedForward> load_per_layer_gate(const TensorScope& in, PerLayerGate::Spec spec, int width, int input_width) {
  spec.gate = in.linear({{"per_layer_input_gate", input_width}}, width);
  spec.projection = in.linear({{"per_layer_projection", width}}, input_width);
  return {.part = std::make_unique<PerLayerGate>(std::move(spec)),
          .output_norm = in.rms_norm("post_per_layer_input_norm", width)};
}

}  // namespace brinco
