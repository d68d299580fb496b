// A plan as one page to hand to a team.
#pragma once

#include <string>

#include "plan/plan.h"

namespace brinco::plan {

// A whole HTML document in UTF-8, with no script and no reference to any other file. The plan's strings may hold any
// bytes, and stay text. `plan.recommended` must index a candidate.
std::string render_report(const Plan& plan);

}  // namespace brinco::plan
