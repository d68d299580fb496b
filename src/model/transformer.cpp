#include "model/transformer.h"

#include <algorithm>

#include "model/residual.h"

namespace brinco {
namespace {

// Lets each part of a stack declare its needs, and returns their total work.
PartWork declare_stack(LayerStack& stack, PartNeeds& needs, ModelShape& shape) {
  PartWork total;
  const auto declare = [&](auto& sublayer) {
    sublayer.part->declare(needs);
    if (!sublayer.adds_directly()) shape.workspace.branch = shape.width;
    total += sublayer.part->work();
  };
  for (Layer& layer : stack.layers) {
    for (Sublayer<Mixer>& mixer : layer.mixers) declare(mixer);
    for (Sublayer<FeedForward>& feed_forward : layer.feed_forwards) declare(feed_forward);
  }
  return total;
}

double feed_forward_parameters(const Layer& layer) {
  double parameters = 0;
  for (const Sublayer<FeedForward>& sublayer : layer.feed_forwards) parameters += sublayer.part->work().row_parameters;
  return parameters;
}

// The last mixer that stores. After it a row serves only its own logits and taps.
struct LastStore {
  const Sublayer<Mixer>* mixer = nullptr;
  int layer = 0;
  double later_parameters = 0;  // those that the stack multiplies after that mixer's mix()
};

LastStore find_last_store(const LayerStack& stack) {
  LastStore last;
  for (int number = 0; number < std::ssize(stack.layers); ++number) {
    for (const Sublayer<Mixer>& mixer : stack.layers[number].mixers) {
      const PartWork work = mixer.part->work();
      last.later_parameters += work.row_parameters;
      if (mixer.part->stores()) last = {&mixer, number, work.output_parameters};
    }
    last.later_parameters += feed_forward_parameters(stack.layers[number]);
  }
  return last;
}

ModelShape declare_parts(TransformerSpec& spec) {
  ModelShape shape{.layers = static_cast<int>(spec.decoder.layers.size()),
                   .width = spec.width,
                   .vocab = spec.vocab,
                   .context = spec.context,
                   .workspace = {.rope = spec.ropes.width()}};
  PartNeeds needs(shape, spec.cache_format);
  const PartWork decoder = declare_stack(spec.decoder, needs, shape);
  ModelWork& work = shape.work;
  work.head_parameters = static_cast<double>(spec.vocab) * spec.width;
  work.row_parameters = decoder.row_parameters + work.head_parameters;
  work.skipped_parameters = find_last_store(spec.decoder).later_parameters + work.head_parameters;
  work.expert_parameters = decoder.expert_parameters;
  work.unchosen_parameters = decoder.unchosen_parameters;
  work.state_operations = decoder.state_operations;
  // A position belongs either to the sequence or to its source, so the two rates do not add up.
  work.attention_operations = std::max(decoder.attention_operations, decoder.source_operations);
  if (spec.per_layer_embedding) spec.per_layer_embedding->declare(needs, shape);
  if (spec.encoder) {
    const PartWork encoder = declare_stack(spec.encoder->stack, needs, shape);
    shape.encoder_layers = static_cast<int>(spec.encoder->stack.layers.size());
    shape.start_token = spec.encoder->start_token;
    work.encoder_parameters = encoder.row_parameters + encoder.source_parameters + decoder.source_parameters;
  }
  work.cache_bytes_per_token = shape.cache.bytes_per_position();
  return shape;
}

// Copies `state` to each place where the workspace wants this tap.
void write_tap(const ForwardPass& pass, int tap, Rows state) {
  const std::span<const int> taps = pass.workspace.taps();
  for (int index = 0; index < std::ssize(taps); ++index) {
    if (taps[index] == tap) pass.backend.scale(state, 1, pass.workspace.tapped(state.count, index), Write::kReplace);
  }
}

// The pass for the parts after the last store, which get only the rows that need logits.
ForwardPass pass_of_outputs(const ForwardPass& pass) {
  Workspace& workspace = pass.workspace;
  for (const Rows kept : {workspace.rope(pass.batch.size()), workspace.layer_inputs(pass.batch.size())}) {
    if (kept.width > 0) pass.backend.keep_rows(kept, pass.batch.outputs);
  }
  return {pass.backend, workspace.outputs_of(pass.batch), pass.cache, workspace};
}

class Transformer final : public Model {
 public:
  explicit Transformer(TransformerSpec spec)
      : spec_(std::move(spec)), shape_(declare_parts(spec_)), last_store_(find_last_store(spec_.decoder)) {}

  const ModelShape& shape() const override { return shape_; }
  Rows forward(const ForwardPass& pass) const override;
  void encode(const ForwardPass& pass, const EncoderPart& part, Batch& slice) const override;

  TokenMatrices token_matrices() const override {
    return {spec_.embedding.get(), spec_.embedding_scale, spec_.head ? spec_.head.get() : spec_.embedding.get()};
  }

 private:
  void embed(const ForwardPass& pass, Rows out) const;
  template <typename Visit>
  void for_each_encoder_stage(const ForwardPass& pass, int tokens, const Visit& visit) const;

  TransformerSpec spec_;
  ModelShape shape_;
  LastStore last_store_;
};

void Transformer::embed(const ForwardPass& pass, Rows out) const {
  pass.backend.embed(*spec_.embedding, pass.batch.tokens, out, Write::kReplace);
  if (spec_.embedding_scale != 1) pass.backend.scale(out, spec_.embedding_scale, out, Write::kReplace);
  if (spec_.position_embedding) pass.backend.embed(*spec_.position_embedding, pass.batch.positions, out, Write::kAdd);
}

Rows Transformer::forward(const ForwardPass& pass) const {
  const std::vector<Layer>& layers = spec_.decoder.layers;
  const std::span<const int> outputs = pass.batch.outputs;
  const Rows logits = pass.workspace.logits(static_cast<int>(outputs.size()));
  // Rows that get no logits are dropped at the last store, unless a later tap needs them.
  const bool has_late_tap = std::ranges::any_of(
      pass.workspace.taps(), [&](int tap) { return tap == kFinalStateTap || tap >= last_store_.layer; });
  const Sublayer<Mixer>* drop_rows_at = has_late_tap ? nullptr : last_store_.mixer;

  Residual residual(pass, pass.workspace.residual(pass.batch.size()));
  embed(pass, residual.state());
  if (spec_.per_layer_embedding) spec_.per_layer_embedding->write_layer_inputs(pass, residual.state());
  spec_.ropes.write_turns(pass);
  std::optional<ForwardPass> mixers_pass = pass;
  for (int number = 0; number < shape_.layers; ++number) {
    for (const Sublayer<Mixer>& mixer : layers[number].mixers) {
      const Rows in = residual.normalised(mixer.input_norm);
      mixer.part->store(*mixers_pass, in);
      if (&mixer == drop_rows_at && outputs.empty()) return logits;
      Rows mixed = mixer.part->mix(*mixers_pass, in);
      if (&mixer == drop_rows_at && logits.count < in.count) {
        residual.keep_rows(outputs);
        pass.backend.keep_rows(mixed, outputs);
        mixed = mixed.top(logits.count);
        mixers_pass.emplace(pass_of_outputs(pass));
      }
      residual.add(mixer, mixed);
    }
    residual.finish_layer(layers[number]);
    write_tap(pass, number, residual.state());
  }

  const Rows final_state = residual.normalised(spec_.decoder.final_norm);
  write_tap(pass, kFinalStateTap, final_state);
  if (outputs.empty()) return logits;
  if (has_late_tap) pass.backend.keep_rows(final_state, outputs);
  write_tap(pass, kOutputStateTap, final_state.top(logits.count));
  const Matrix& head = spec_.head ? *spec_.head : *spec_.embedding;
  pass.backend.multiply(head, nullptr, final_state.top(logits.count), logits, Write::kReplace);
  if (spec_.logit_cap > 0) pass.backend.soft_cap(logits, spec_.logit_cap);
  return logits;
}

// Every token attends to all the others, so a mixer must read the whole source before it mixes any of it. The encoder
// is therefore a list of stages, each of which goes over the whole source. Calls visit(operations, run) for each stage
// in order, with its work for one token and the function that runs it on a slice.
template <typename Visit>
void Transformer::for_each_encoder_stage(const ForwardPass& pass, int tokens, const Visit& visit) const {
  const LayerStack& encoder = spec_.encoder->stack;
  visit(spec_.width, [&](Residual& residual) { embed(pass, residual.state()); });
  for (const Layer& layer : encoder.layers) {
    for (const Sublayer<Mixer>& mixer : layer.mixers) {
      const PartWork work = mixer.part->work();
      visit(2 * work.source_parameters,
            [&](Residual& residual) { mixer.part->read_source(pass, residual.normalised(mixer.input_norm)); });
      visit(2 * work.row_parameters + work.source_operations * tokens, [&](Residual& residual) {
        const Rows in = residual.normalised(mixer.input_norm);
        mixer.part->store(pass, in);
        residual.add(mixer, mixer.part->mix(pass, in));
      });
    }
    visit(2 * feed_forward_parameters(layer), [&](Residual& residual) { residual.finish_layer(layer); });
  }
  double decoder_parameters = 0;
  for (const Layer& layer : spec_.decoder.layers) {
    for (const Sublayer<Mixer>& mixer : layer.mixers) decoder_parameters += mixer.part->work().source_parameters;
  }
  visit(2 * decoder_parameters, [&](Residual& residual) {
    const Rows output = residual.normalised(encoder.final_norm);
    for (const Layer& layer : spec_.decoder.layers) {
      for (const Sublayer<Mixer>& mixer : layer.mixers) mixer.part->read_source(pass, output);
    }
  });
}

// Each stage is cut into slices of at most a pass's rows, and a part runs the slices that begin within its rows.
void Transformer::encode(const ForwardPass& pass, const EncoderPart& part, Batch& slice) const {
  if (!spec_.encoder) return;
  const int tokens = part.source.size();
  const int slices = ceil_div(tokens, pass.workspace.max_rows());
  double row_operations = 0;
  for_each_encoder_stage(pass, tokens, [&](double operations, const auto&) { row_operations += operations; });

  double operations_before = 0;
  for_each_encoder_stage(pass, tokens, [&](double operations, const auto& run) {
    for (int left = slices, first = 0; left > 0; --left) {
      const int count = ceil_div(tokens - first, left);
      const int row = std::min(static_cast<int>(operations_before / row_operations), tokens - 1);
      if (row >= part.first_row && row < part.first_row + part.rows) {
        slice.assign(part.source, first, count);
        Residual residual(pass, part.state.from(first).top(count));
        run(residual);
      }
      operations_before += operations * count;
      first += count;
    }
  });
}

}  // namespace

void TransformerSpec::load_embeddings(Weights& weights, const std::string& embedding_name, const std::string& head_name,
                                      bool tied) {
  const bool has_embedding = weights.has(embedding_name);
  const bool has_head = weights.has(head_name);
  // As in transformers, two stored tensors that differ are both used, whatever the config says.
  if (tied && has_embedding && has_head) tied = weights.equal(embedding_name, head_name);
  embedding = weights.matrix({tied && has_head && !has_embedding ? head_name : embedding_name, vocab}, width);
  if (!tied) head = weights.matrix({head_name, vocab}, width);
}

std::unique_ptr<Model> make_transformer(TransformerSpec spec) { return std::make_unique<Transformer>(std::move(spec)); }

}  // namespace brinco
