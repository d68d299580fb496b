#pragma once

#include "plan/evidence.h"
#include "plan/planner.h"

namespace brinco::plan {

// Simulates plain decoding and every set-up, and fills in all figures of `plan` but the confirmations. Candidate i + 1
// is draft i of the evidence.
void forecast(const Evidence& evidence, const Options& options, Plan& plan);

// The least acceptance at which some chain is as fast as plain decoding, after `depth` tokens.
std::optional<double> break_even(const CostModel& target, const CostModel& draft, int depth);

// The fewest replicas that answer 95% of `goal.rate` requests a second within `goal.latency`. Requests are dealt out at
// random. `capacity` is the most that one replica can end in a second.
Fleet size_fleet(const Scenario& scene, const Goal& goal, double capacity);

}  // namespace brinco::plan
