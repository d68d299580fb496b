#include "head/chain_head.h"

#include <algorithm>

#include "head/hidden_states.h"
#include "model/residual.h"

namespace brinco {
namespace {

class ChainHead final : public Head {
 public:
  ChainHead(const ModelShape& target, ChainHeadSpec spec);

  void read(const ForwardPass& pass, Rows taps) const override;
  Rows step(const ForwardPass& pass, std::span<const int> depths) const override;

 private:
  void run_layers(const ForwardPass& pass, Residual& residual, std::span<const int> depths) const;

  ChainHeadSpec spec_;
  HiddenStates states_;
};

ChainHead::ChainHead(const ModelShape& target, ChainHeadSpec spec)
    : Head(target, spec.width, spec.taps, std::move(spec.output)), spec_(std::move(spec)) {
  PartNeeds part_needs = needs();
  PartWork work{.row_parameters = spec_.join ? spec_.join->parameters() : 0};
  for (Layer& layer : spec_.stack.layers) {
    Mixer& mixer = *layer.mixers[0].part;
    FeedForward& feed_forward = *layer.feed_forwards[0].part;
    mixer.declare(part_needs);
    feed_forward.declare(part_needs);
    work += mixer.work();
    read_parameters_ = work.row_parameters - mixer.work().output_parameters;
    work += feed_forward.work();
  }
  if (spec_.fuse) read_parameters_ += spec_.fuse->parameters();
  const std::size_t attended_bytes = shape_.cache.bytes_per_position() - target.cache.bytes_per_position();
  states_ = HiddenStates(part_needs, spec_.width);
  shape_.layers = static_cast<int>(spec_.stack.layers.size());
  shape_.workspace.rope = spec_.ropes.width();
  shape_.workspace.layer_inputs = 2 * spec_.width;
  finish_shape(work, attended_bytes);
}

// The pass in which no row but the first sees position 0. As in training, a guess has the window of the last known
// token.
ForwardPass with_sight(const ForwardPass& pass, int window, std::span<const int> depths) {
  Batch& batch = pass.workspace.copy_of(pass.batch);
  for (int row = 0; row < batch.size(); ++row) {
    const int position = batch.positions[row];
    const int known = depths.empty() ? position : position - depths[row];
    batch.rows[row].first = std::max(std::min(1, position), window > 0 ? known + 1 - window : 0);
  }
  return {pass.backend, batch, pass.cache, pass.workspace};
}

// Without `depths` the rows are the target's. They need no output, so it stops once the last layer has stored.
void ChainHead::run_layers(const ForwardPass& pass, Residual& residual, std::span<const int> depths) const {
  Backend& backend = pass.backend;
  const Rows input = pass.workspace.layer_inputs(pass.batch.size());
  const Rows embedded = input.columns(0, spec_.width);
  const Rows previous = input.columns(spec_.width, spec_.width);
  backend.embed(*spec_.embedding.matrix, pass.batch.tokens, embedded, Write::kReplace);
  backend.normalise(spec_.embedding_norm, embedded, embedded);
  states_.read_previous(pass, residual.state());
  backend.normalise(spec_.state_norm, residual.state(), previous);
  if (spec_.join) spec_.join->apply(backend, input, residual.state(), Write::kReplace);
  if (spec_.starts_normalised) backend.scale(previous, 1, residual.state(), Write::kReplace);

  spec_.ropes.write_turns(pass);
  for (int number = 0; number < shape_.layers; ++number) {
    const Layer& layer = spec_.stack.layers[number];
    const Sublayer<Mixer>& mixer = layer.mixers[0];
    const Rows in = number == 0 && !spec_.join ? input : residual.normalised(mixer.input_norm);
    mixer.part->store(pass, in);
    if (depths.empty() && number + 1 == shape_.layers) return;
    residual.add(mixer, mixer.part->mix(with_sight(pass, spec_.windows[number], depths), in));
    residual.finish_layer(layer);
  }
}

void ChainHead::read(const ForwardPass& pass, Rows taps) const {
  Residual residual(pass, pass.workspace.residual(taps.count));
  int first = 0;
  for (const Norm& norm : spec_.tap_norms) {
    const Rows part = taps.columns(first, norm.width);
    pass.backend.normalise(norm, part, part);
    first += norm.width;
  }
  if (spec_.fuse) spec_.fuse->apply(pass.backend, taps, residual.state(), Write::kReplace);
  states_.write(pass, spec_.fuse ? residual.state() : taps);
  run_layers(pass, residual, {});
}

Rows ChainHead::step(const ForwardPass& pass, std::span<const int> depths) const {
  Residual residual(pass, pass.workspace.residual(pass.batch.size()));
  run_layers(pass, residual, depths);
  const Rows normalised = residual.normalised(spec_.stack.final_norm);
  states_.write(pass, spec_.passes_normalised ? normalised : residual.state());
  return normalised;
}

}  // namespace

std::unique_ptr<Head> make_chain_head(const ModelShape& target, ChainHeadSpec spec) {
  return std::make_unique<ChainHead>(target, std::move(spec));
}

}  // namespace brinco
