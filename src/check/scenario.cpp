#include "check/scenario.h"

#include "base/fail.h"

namespace brinco::check {

std::vector<Scenario> baseline_platform_scenarios(const Subject& subject, const Options& options) {
  std::vector<Scenario> list = {
      {.name = "cached prompts", .brief = true},
      {.name = cat("chain of ", options.chain), .model = true, .predicts = true, .chain = options.chain},
      {.name = "controller", .model = true, .lookup = true},
      {.name = "lookup", .lookup = true, .predicts = true},
      {.name = "trees", .tree = true},
      {.name = "rejection rule, greedy", .model = true, .predicts = true, .chain = 1, .rejection = true},
      {.name = "batched with guesses", .model = true, .tree = true, .batched = true},
      {.name = "batched", .cold = true, .batched = true},
      {.name = "chunked prompts", .cold = true, .chunked = true, .brief = true}};
  // Without a draft model or a head, the controller scenario would repeat the lookup one.
  if (!subject.draft && !subject.head)
    std::erase_if(list, [](const Scenario& scenario) { return scenario.name == "controller"; });
  return list;
}

}  // namespace brinco::check
