// Timing a loaded model's passes, a round at a time, so that several models can take turns on a noisy machine.
#pragma once

#include <map>
#include <vector>

#include "base/clock.h"
#include "model/runner.h"
#include "plan/pass_costs.h"
#include "sample/sampler.h"

namespace brinco::plan {

// Of two, the lower, since noise only ever slows. Zero for none.
double median(std::vector<double> values);

// Every timing needs the runner idle, and drops its cached prefixes.
class Stopwatch {
 public:
  // Steps are timed after `depth` tokens of context, so that they need no correction where most of them run.
  Stopwatch(Backend& backend, Runner& runner, const Description& model, int depth, const Clock& clock);

  // One pass for each count of rows, all with logits. Returns the seconds of the first.
  double time_steps(std::span<const int> rows);

  // A prompt's pass of the most rows, or the encoder.
  void time_reading();

  // What context adds to many requests' rows, and to many rows of one.
  void time_context();

  // Picking a token from the logits of the last steps.
  void time_choice(const SamplerSettings& sampling);

  // Needs a step of one row. What has not been timed follows from the model's shape.
  CostModel costs() const;

  // The median step of one row.
  double step_seconds() const { return median(steps_.at(1).seconds); }

 private:
  struct Probe {
    PassLoad load;
    std::vector<double> seconds;
  };
  class Context;

  void add_rows(Context& context, int rows, int outputs);
  double run(Probe& probe);
  void time_encoder(int tokens, Probe& probe);
  void fit_context(CostModel& costs) const;
  void fit_curve(CostModel& costs) const;
  int fitting(int depth, int sequences) const;

  Backend& backend_;
  Runner& runner_;
  Description model_;
  int depth_;
  const Clock& clock_;
  std::map<int, Probe> steps_;
  Probe reading_;
  Probe crowd_, crowd_empty_;
  Probe deep_, deep_empty_;
  Probe short_source_, long_source_;
  std::vector<double> choices_;
};

// The rates of one large product on this backend, for a plan that loads no model.
Hardware probe_hardware(Backend& backend, DType format, const Clock& clock);

}  // namespace brinco::plan
