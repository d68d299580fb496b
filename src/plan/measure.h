#pragma once

#include "plan/loaded_target.h"

namespace brinco::plan {

// Finds the candidate models, then loads, scores and times each. The machine, unusable drafts and notes go into `plan`.
ForecastInputs measure_inputs(LoadedTarget& target, const Options& options, Plan& plan);

}  // namespace brinco::plan
