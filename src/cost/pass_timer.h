// Timing a model's passes, for the controller's first costs and for benchmarks.
#pragma once

#include <map>

#include "base/clock.h"
#include "cost/cost_model.h"
#include "model/runner.h"
#include "model/weights.h"

namespace brinco {

// Median seconds of a pass by its number of tokens.
struct Curves {
  std::map<int, double> deep;   // after the context
  std::map<int, double> empty;  // with none, timed in turn with those; only if there is a context
};

// Passes of 1 to 16 tokens, all with logits, and of 128 with logits for the last, as far as they fit in `limit` tokens.
// The `depth` tokens of context are really written: untouched pages would all read as one cached page of zeros.
Curves time_curves(Runner& runner, int depth, int limit, int rounds, const Clock& clock);

// Times a pass at each knot, within about `budget` seconds, and extends the curve where that ran out. The cost of
// context starts from an estimate by the model's shape.
CostModel measure_costs(Runner& runner, const WeightTotals& weights, double budget, const Clock& clock);

}  // namespace brinco
