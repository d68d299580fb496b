#pragma once

#include <optional>

#include "model/layer.h"
#include "model/linear.h"

namespace brinco {

// A mixture of experts. A router scores the experts for each row, and the row's result is the weighted sum of
// down(activation(gate(x)) * up(x)) over the best few.
class ExpertFeedForward final : public FeedForward {
 public:
  struct Spec {
    int experts_per_token = 0;
    RouterSoftmax softmax = RouterSoftmax::kOverChosen;
    std::optional<SigmoidRouter> sigmoid;  // replaces the softmax
    Activation activation = Activation::kSilu;
    std::optional<ClampedGating> clamped_gating;  // replaces the activation and its product
    Linear router;                                // an output for each expert
    ExpertLinear up;                              // the gate's outputs come first
    ExpertLinear down;
  };

  explicit ExpertFeedForward(Spec spec) : spec_(std::move(spec)) {}

  void declare(PartNeeds& needs) override;
  PartWork work() const override;
  void apply(const ForwardPass& pass, Rows in, Rows out, Write write) const override;

  // The two halves of apply(), for a router that has an input of its own. In the second, `out` may be `in`.
  Routes route(const ForwardPass& pass, Rows in) const;
  void apply_routes(const ForwardPass& pass, const Routes& routes, Rows in, Rows out, Write write) const;

 private:
  // A row's scores, then its experts and their weights.
  int routing_width() const { return spec_.router.outputs + 2 * spec_.experts_per_token; }

  Spec spec_;
};

}  // namespace brinco
