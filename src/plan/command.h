#pragma once

#include <string>

#include "plan/planner.h"

namespace brinco::plan {

// The line for a POSIX shell that runs the target in `quant` with this draft; any of the three may be empty. It is
// `brinco serve` if the goal has several clients, and otherwise `brinco generate` with the options' sampling.
std::string command_line(const Options& options, const std::string& quant, const std::string& draft,
                         const std::string& draft_quant);

}  // namespace brinco::plan
