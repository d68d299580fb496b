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
    const PartWork work = sublayer.part->work();
    total.row_parameters += work.row_parameters;
    total.source_parameters += work.source_parameters;
    total.attention_operations += work.attention_operations;
    total.source_operations += work.source_operations;
    total.expert_parameters += work.expert_parameters;
    total.unchosen_parameters += work.unchosen_parameters;
  };
  for (Layer& layer : stack.layers) {
    for (Sublayer<Mixer>& mixer : layer.mixers) declare(mixer);
    declare(layer.feed_forward);
  }
  return total;
}

ModelShape declare_parts(TransformerSpec& spec) {
  ModelShape shape{.layers = static_cast<int>(spec.decoder.layers.size()),
                   .width = spec.width,
                   .vocab = spec.vocab,
                   .context = spec.context,
                   .workspace = {.rope = spec.ropes.width()}};
  PartNeeds needs(shape, spec.cache_format);
  const PartWork decoder = declare_stack(spec.decoder, needs, shape);
  const Layer& last = spec.decoder.layers.back();
  ModelWork& work = shape.work;
  work.head_parameters = static_cast<double>(spec.vocab) * spec.width;
  work.row_parameters = decoder.row_parameters + work.head_parameters;
  work.skipped_parameters = last.mixers.back().part->work().output_parameters +
                            last.feed_forward.part->work().row_parameters + work.head_parameters;
  work.expert_parameters = decoder.expert_parameters;
  work.unchosen_parameters = decoder.unchosen_parameters;
  // A position belongs either to the sequence or to its source, so the two rates do not add up.
  work.attention_operations = std::max(decoder.attention_operations, decoder.source_operations);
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

class Transformer final : public Model {
 public:
  explicit Transformer(TransformerSpec spec) : spec_(std::move(spec)), shape_(declare_parts(spec_)) {}

  const ModelShape& shape() const override { return shape_; }
  Rows forward(const ForwardPass& pass) const override;
  void encode(const ForwardPass& pass, const EncoderPart& part, Batch& slice) const override;

 private:
  void embed(const ForwardPass& pass, Rows out) const;
  template <typename Visit>
  void for_each_encoder_stage(const ForwardPass& pass, int tokens, const Visit& visit) const;

  TransformerSpec spec_;
  ModelShape shape_;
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
  // After the last mixer a row serves only its own logits and taps. Without such taps, rows that get no logits are
  // dropped there.
  const bool taps_last_layer = std::ranges::any_of(
      pass.workspace.taps(), [&](int tap) { return tap == kFinalStateTap || tap == shape_.layers - 1; });
  const Sublayer<Mixer>* drop_rows_at = taps_last_layer ? nullptr : &layers.back().mixers.back();

  Residual residual(pass, pass.workspace.residual(pass.batch.size()));
  embed(pass, residual.state());
  spec_.ropes.write_turns(pass);
  for (int number = 0; number < shape_.layers; ++number) {
    for (const Sublayer<Mixer>& mixer : layers[number].mixers) {
      const Rows in = residual.normalised(mixer.input_norm);
      mixer.part->store(pass, in);
      if (&mixer == drop_rows_at && outputs.empty()) return logits;
      Rows mixed = mixer.part->mix(pass, in);
      if (&mixer == drop_rows_at) {
        residual.keep_rows(outputs);
        pass.backend.keep_rows(mixed, outputs);
        mixed = mixed.top(logits.count);
      }
      residual.add(mixer, mixed);
    }
    residual.add(layers[number].feed_forward);
    write_tap(pass, number, residual.state());
  }

  const Rows final_state = residual.normalised(spec_.decoder.final_norm);
  write_tap(pass, kFinalStateTap, final_state);
  if (outputs.empty()) return logits;
  if (taps_last_layer) pass.backend.keep_rows(final_state, outputs);
  const Matrix& head = spec_.head ? *spec_.head : *spec_.embedding;
  pass.backend.multiply(head, nullptr, final_state.top(logits.count), logits, Write::kReplace);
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
    visit(2 * layer.feed_forward.part->work().row_parameters,
          [&](Residual& residual) { residual.add(layer.feed_forward); });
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
