// Timing a model's passes, for the controller's first costs and for benchmarks.
#pragma once

#include <cstddef>

#include "base/clock.h"
#include "draft/cost_model.h"
#include "model/runner.h"
#include "model/weights.h"

namespace brinco {

// The seconds of one pass over a chain of `rows` tokens after `context`, which is left as it was. The last `outputs`
// rows get logits. The chain must fit the model's context.
double time_pass(Runner& runner, KvSequence& context, int rows, int outputs, const Clock& clock);

// Times a pass at each knot, within about `budget` seconds, and extends the curve where that ran out. The cost of
// context starts from an estimate by the model's shape.
CostModel measure_costs(Runner& runner, const WeightTotals& weights, double budget, const Clock& clock);

}  // namespace brinco
