#pragma once

#include "model/attention.h"

namespace brinco {

// Self-attention whose result is multiplied by sigmoid(gate(x)) before it is projected.
class GatedAttention final : public Mixer {
 public:
  GatedAttention(SelfAttention::Spec attention, Linear gate)
      : attention_(std::move(attention)), gate_(std::move(gate)) {}

  void declare(PartNeeds& needs) override {
    attention_.declare(needs);
    needs.scratch({0, 0, gate_.outputs});
  }

  PartWork work() const override {
    PartWork work = attention_.work();
    work.row_parameters += gate_.parameters();
    return work;
  }

  void store(const ForwardPass& pass, Rows in) const override { attention_.store(pass, in); }

  Rows mix(const ForwardPass& pass, Rows in) const override {
    const Rows attended = attention_.mix(pass, in);
    const Rows gates = pass.workspace.scratch(kGatesBuffer, in.count, gate_.outputs);
    gate_.apply(pass.backend, in, gates, Write::kReplace);
    pass.backend.activate(Activation::kSigmoid, gates, &attended);
    return gates;
  }

  void project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const override {
    attention_.project(pass, mixed, out, write);
  }

 private:
  static constexpr int kGatesBuffer = 2;  // the attention has the first two

  SelfAttention attention_;
  Linear gate_;
};

}  // namespace brinco
