#pragma once

#include <span>

#include "model/layer.h"

namespace brinco {

// The residual stream of a pass. This is the only code that knows how sublayers read it and add to it.
class Residual {
 public:
  Residual(const ForwardPass& pass, Rows state) : pass_(pass), state_(state) {}

  Rows state() const { return state_; }

  // A sublayer's input. It stays valid until the next call.
  Rows normalised(const Norm& norm) const {
    const Rows out = pass_.workspace.normalised(state_.count);
    pass_.backend.normalise(norm, state_, out);
    return out;
  }

  Rows normalised(const std::optional<Norm>& norm) const { return norm ? normalised(*norm) : state_; }

  // Adds the projection of what the mixer's mix() returned.
  void add(const Sublayer<Mixer>& mixer, Rows mixed) {
    add_update(mixer, [&](Rows out, Write write) { mixer.part->project(pass_, mixed, out, write); });
  }

  // Runs what follows a layer's mixers.
  void finish_layer(const Layer& layer) {
    for (const Sublayer<FeedForward>& feed_forward : layer.feed_forwards) {
      const Rows in = normalised(feed_forward.input_norm);
      add_update(feed_forward, [&](Rows out, Write write) { feed_forward.part->apply(pass_, in, out, write); });
    }
    if (layer.residual_scale != 1) pass_.backend.scale(state_, layer.residual_scale, state_, Write::kReplace);
  }

  // Drops all but the listed rows, which ascend.
  void keep_rows(std::span<const int> rows) {
    pass_.backend.keep_rows(state_, rows);
    state_ = state_.top(static_cast<int>(rows.size()));
  }

 private:
  template <typename Part, typename WriteUpdate>
  void add_update(const Sublayer<Part>& sublayer, const WriteUpdate& write_update) {
    if (sublayer.adds_directly()) return write_update(state_, Write::kAdd);
    const Rows update = pass_.workspace.branch(state_.count);
    write_update(update, Write::kReplace);
    if (sublayer.output_norm) pass_.backend.normalise(*sublayer.output_norm, update, update);
    pass_.backend.scale(update, sublayer.output_scale, state_, Write::kAdd);
  }

  const ForwardPass& pass_;
  Rows state_;
};

}  // namespace brinco
