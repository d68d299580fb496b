#pragma once

#include "model/layer.h"
#include "model/linear.h"

namespace brinco {

// down(activation(up(x))) or, if gated, down(activation(gate(x)) * up(x)).
class DenseFeedForward final : public FeedForward {
 public:
  struct Spec {
    Activation activation = Activation::kSilu;
    bool gated = false;
    Linear up;  // if gated, the gate's outputs come first
    Linear down;
  };

  explicit DenseFeedForward(Spec spec) : spec_(std::move(spec)) {}

  void declare(PartNeeds& needs) override {
    needs.scratch({spec_.up.outputs});
    needs.report({.feed_forward = spec_.down.inputs});
  }

  PartWork work() const override { return {.row_parameters = spec_.up.parameters() + spec_.down.parameters()}; }

  void apply(const ForwardPass& pass, Rows in, Rows out, Write write) const override {
    const int width = spec_.down.inputs;
    const Rows projected = pass.workspace.scratch(0, in.count, spec_.up.outputs);
    const Rows hidden = projected.columns(0, width);
    const Rows factor = projected.columns(width, width);
    spec_.up.apply(pass.backend, in, projected, Write::kReplace);
    pass.backend.activate(spec_.activation, hidden, spec_.gated ? &factor : nullptr);
    spec_.down.apply(pass.backend, hidden, out, write);
  }

 private:
  Spec spec_;
};

}  // namespace brinco
