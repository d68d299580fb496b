// The samples that a PassTimer collects, and the fit of a CostModel to them.
#pragma once

#include <map>
#include <vector>

#include "cost/hardware.h"

namespace brinco {

// The seconds of one pass, by its number of rows.
using PassCurve = std::map<int, double>;

// Of two values it returns the lower, since noise only ever slows a pass. Of none it returns 0.
double median(std::vector<double> values);

// Repeated timings of the same work.
struct Samples {
  PassLoad load;
  std::vector<double> seconds;
};

// The same rows timed in turn with a long context and with almost none.
struct ContextSamples {
  Samples with;
  Samples without;
};

struct Timings {
  std::map<int, Samples> steps;     // by rows, all with logits
  std::map<int, Samples> prefills;  // by rows, with logits for the last
  std::map<int, Samples> sources;   // the encoder, by tokens
  ContextSamples many_sequences;    // one row for each
  ContextSamples one_sequence;      // many rows
  std::vector<double> choices;      // picking a token from a row of logits

  // Needs a step of one row. Whatever has not been timed follows from the rest and from the model's work.
  CostModel fit(const ModelSize& model) const;

  // The relative standard error of a step's median.
  double noise() const;

  // Drops all but the fastest sample of each step, prefill and source. That is the better estimate from few samples.
  void keep_fastest();
};

}  // namespace brinco
