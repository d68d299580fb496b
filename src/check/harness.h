#pragma once

#include <memory>
#include <vector>

#include "engine/engine_core.h"

namespace brinco::check {

using Drafters = std::vector<std::unique_ptr<Drafter>>;

// The real engine with a stopped clock and fixed costs under which guesses are cheap. The controller therefore
// speculates, and makes the same choices, on every machine.
class Harness {
 public:
  // What a row adds to a pass, in passes.
  static constexpr double kUsualRowCost = 0.04;

  // Listeners must outlive this.
  Harness(Runner& target, const Vocabulary& vocabulary, int context, Drafters drafters = {},
          double row_cost = kUsualRowCost);

  EngineCore& core() { return core_; }

  // One step, or false if no job is left. Throws after many steps without progress.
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
