// Evidence without running a model: sizes from its configuration, costs from the hardware's rates, and an assumed
// acceptance.
#pragma once

#include "base/config_values.h"
#include "plan/evidence.h"
#include "plan/planner.h"

namespace brinco::plan {

// The options' rates, and those of `here` where they give none. Says so in `plan`.
Hardware assume_hardware(const Options& options, Hardware here, Plan& plan);

// Needs options.acceptance. Facts, reasons and notes go into `plan`.
Evidence estimate(const Options& options, Plan& plan);

}  // namespace brinco::plan
