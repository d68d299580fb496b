// The report's four charts.
#pragma once

#include <string>

#include "plan/plan.h"

namespace brinco::plan::report {

// The CSS class that colours a candidate wherever it appears.
std::string style_of(const Plan& plan, int index);

// Its letter in a badge, and its name.
std::string name_of(const Plan& plan, int index);

// A key to the letters, and a figure for each chart that the plan has data for.
std::string draw_charts(const Plan& plan);

}  // namespace brinco::plan::report
