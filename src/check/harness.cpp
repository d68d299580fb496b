#include "check/harness.h"

#include <algorithm>

#include "base/fail.h"

namespace brinco::check {
namespace {

constexpr double kDraftPassCost = 1e-3;
constexpr int kMostEmptySteps = 100;

CostModel set_costs(double pass, double row_cost) { return CostModel::linear(pass, pass * row_cost); }

Speculator& filled(Speculator& speculator, Drafters drafters) {
  for (std::unique_ptr<Drafter>& drafter : drafters) {
    std::optional<CostModel> costs;
    if (drafter->traits().cost == DrafterCost::kModel) costs = set_costs(kDraftPassCost, 0.01);
    speculator.add(std::move(drafter), costs);
  }
  return speculator;
}

}  // namespace

Harness::Harness(Runner& target, const Vocabulary& vocabulary, int context, Drafters drafters, double row_cost)
    : speculator_(set_costs(1, row_cost), clock_),
      core_(target, filled(speculator_, std::move(drafters)), vocabulary, clock_, {.context = context}) {}

bool Harness::step() {
  if (core_.idle()) return false;
  const std::uint64_t passes = core_.status().passes;
  core_.step();
  core_.check_pages();
  const CoreStatus status = core_.status();
  most_running_ = std::max(most_running_, status.running);
  empty_steps_ = status.passes == passes ? empty_steps_ + 1 : 0;
  if (empty_steps_ == kMostEmptySteps) fail("the engine took ", kMostEmptySteps, " steps without a pass");
  return true;
}

void Harness::finish() {
  while (step()) {
  }
}

}  // namespace brinco::check
