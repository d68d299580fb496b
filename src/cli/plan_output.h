// A plan for the terminal, and for programs.
#pragma once

#include "plan/plan.h"

namespace brinco::cli {

void print_plan_table(const plan::Plan& plan);
void print_plan_json(const plan::Plan& plan);

}  // namespace brinco::cli
