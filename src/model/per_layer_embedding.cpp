#include "model/per_layer_embedding.h"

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

}  // namespace brinco
