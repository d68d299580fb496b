// Choosing among a plan's candidates, and saying why.
#pragma once

#include <vector>

#include "plan/plan.h"

namespace brinco::plan {

// A recording lacks a draft model's guesses on wrong branches, so its figures are always approximate. Lookup runs its
// real code in the simulation, so for lookup alone a real run that agrees is enough.
inline bool is_approximate(const Setup& setup) {
  return !setup.format.empty() || !setup.confirmation || !setup.confirmation->agrees;
}

// The candidate that would be recommended now, and its nearest rival if it has one.
std::vector<int> best_two(const Plan& plan);

// Sets the recommendation and the verdict. Where a real run disagrees, it widens the intervals and adds a note.
void decide(Plan& plan);

}  // namespace brinco::plan
