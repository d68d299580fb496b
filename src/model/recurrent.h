// The mixers that keep a state for each sequence in place of keys and values. The state advances in store().
#pragma once

#include "backend/recurrence.h"
#include "model/layer.h"
#include "model/linear.h"

namespace brinco {

// Gated DeltaNet: a convolution over queries, keys and values, the delta rule, and a gated norm of each head's result.
class GatedDeltaNet final : public Mixer {
 public:
  struct Spec {
    Linear input;             // queries, keys, values, gates, strengths, steps
    Convolution convolution;  // over the first three
    Norm unit_length;         // of each head's query and key
    DeltaRule rule;
    Norm result_norm;
    Linear output;
  };

  explicit GatedDeltaNet(Spec spec) : spec_(std::move(spec)) {}

  void declare(PartNeeds& needs) override;
  PartWork work() const override;
  void store(const ForwardPass& pass, Rows in) const override;
  Rows mix(const ForwardPass& pass, Rows in) const override;
  void project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const override;

 private:
  Spec spec_;
  CacheLayer convolution_cache_;
  CacheLayer rule_cache_;
};

// A convolution between two gates: output(after * convolve(before * x)).
class GatedConvolution final : public Mixer {
 public:
  struct Spec {
    Linear input;  // before, after, x
    Convolution convolution;
    Linear output;
  };

  explicit GatedConvolution(Spec spec) : spec_(std::move(spec)) {}

  void declare(PartNeeds& needs) override;
  PartWork work() const override;
  void store(const ForwardPass& pass, Rows in) const override;
  Rows mix(const ForwardPass& pass, Rows in) const override;
  void project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const override;

 private:
  Spec spec_;
  CacheLayer cache_;
};

}  // namespace brinco
