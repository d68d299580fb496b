// Costs from a model's sizes and a machine's rates.
#pragma once

#include "api/describe.h"
#include "cost/cost_model.h"
#include "plan/plan.h"

namespace brinco::plan {

// By rows, after `depth` tokens.
PassCurve pass_curve(const CostModel& costs, int depth);

struct Hardware {
  double bandwidth = 0;  // bytes a second
  double compute = 0;    // operations a second; a multiply and an add are two
};

// The parameters that each row of a pass multiplies. An encoder and a table that is only looked up do not count.
double pass_parameters(const Description& model);

// Each pass takes about the longer of reading the weights and doing the arithmetic.
CostModel ideal_costs(const Description& model, Hardware hardware);

// The rates that passes of one row and of the most rows reach.
Hardware reached(const Description& model, const CostModel& costs);

// `costs` were measured on `from`. Each changes as the ideal one would.
CostModel move_costs(const Description& model, CostModel costs, Hardware from, Hardware to);

}  // namespace brinco::plan
