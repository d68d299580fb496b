#pragma once

#include <memory>
#include <vector>

#include "engine/engine_core.h"

namespace brinco::check {

using Drafters = std::vector<std::unique_ptr<Drafter>>;

// The engine as it is deployed, but on a clock that stands still and with set costs, under which guesses are cheap. So
// the controller speculates on any machine, and alike on all.
class Harness {
 public:
  // What a row adds to a pass, in passes.
  static constexpr double kUsualRowCost = 0.04;

  // Listeners must outlive this.
  Harness(Runner& target, const Vocabulary& vocabulary, int context, Drafters drafters = {},
          double row_cost = kUsualRowCost);

  EngineCore& core() { return core_; }

  // One step, or false if no job is left. Throws if the jobs have long stood still.
  bool step();

  void finish();

  // The most jobs that have been under way at once.
  int most_running() const { return most_running_; }

 private:
  FakeClock clock_;
  Speculator speculator_;
  EngineCore core_;
  int most_running_ = 0;
  int empty_steps_ = 0;
};

}  // namespace brinco::check
