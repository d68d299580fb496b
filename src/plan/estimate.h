// A forecast's inputs without running a model: sizes from its configuration, costs from the hardware's rates, and an
// assumed acceptance rate.
#pragma once

#include "plan/inputs.h"
#include "plan/planner.h"

namespace brinco::plan {

// Returns the options' rates, and those of `here` where they give none. Marks `plan` as an estimate.
Hardware assume_hardware(const Options& options, Hardware here, Plan& plan);

// Needs options.acceptance. The machine, unusable drafts and notes go into `plan`.
ForecastInputs estimate_inputs(const Options& options, Plan& plan);

}  // namespace brinco::plan
