#pragma once

#include "model/layer.h"
#include "model/linear.h"

namespace brinco {

// Routed experts, plus one expert that every row goes through, weighted by sigmoid(gate(x)).
class WithSharedExpert final : public FeedForward {
 public:
  struct Spec {
    std::unique_ptr<FeedForward> routed;
    std::unique_ptr<FeedForward> shared;
    Linear gate;  // one output
  };

  explicit WithSharedExpert(Spec spec) : spec_(std::move(spec)) {}

  void declare(PartNeeds& needs) override {
    spec_.routed->declare(needs);
    spec_.shared->declare(needs);
    needs.scratch({0, spec_.gate.inputs + 1});
  }

  PartWork work() const override {
    PartWork work = spec_.routed->work();
    work.row_parameters += spec_.shared->work().row_parameters + spec_.gate.parameters();
    return work;
  }

  void apply(const ForwardPass& pass, Rows in, Rows out, Write write) const override {
    spec_.routed->apply(pass, in, out, write);
    const Rows scratch = pass.workspace.scratch(kResultsBuffer, in.count, in.width + 1);
    const Rows results = scratch.columns(0, in.width);
    const Rows weights = scratch.columns(in.width, 1);
    spec_.shared->apply(pass, in, results, Write::kReplace);
    spec_.gate.apply(pass.backend, in, weights, Write::kReplace);
    pass.backend.activate(Activation::kSigmoid, weights, nullptr);
    // Each row has one choice, and the sum does not read its id.
    pass.backend.sum_experts({.experts = weights, .weights = weights}, results, out, Write::kAdd);
  }

 private:
  static constexpr int kResultsBuffer = 1;  // a dense feed-forward has only the first

  Spec spec_;
};

}  // namespace brinco
