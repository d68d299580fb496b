// Choosing among a plan's candidates, and saying why.
#pragma once

#include <vector>

#include "plan/plan.h"

namespace brinco::plan {

// The candidate that would be recommended now, and its nearest rival if it has one.
std::vector<int> best_two(const Plan& plan);

// Sets the recommendation and the verdict. Where a real run disagrees, it widens the intervals and adds a note.
void decide(Plan& plan);

}  // namespace brinco::plan
