// The formulas of Leviathan et al. (arXiv 2211.17192). They take each guess to be right with the same chance, whatever
// came before, and a pass of the target to cost the same however many guesses it checks.
#pragma once

#include "plan/plan.h"

namespace brinco::plan {

// Of one pass over a chain of `guesses`, the target's own token included.
double expected_tokens(double acceptance, int guesses);

// Over plain decoding. `cost_ratio` is the time of a draft's step over the target's.
double textbook_speedup(double acceptance, int guesses, double cost_ratio);

// Arithmetic over plain decoding's. `work_ratio` is the draft's arithmetic for a token over the target's.
double textbook_operations(double acceptance, int guesses, double work_ratio);

// At the chain with the highest speed-up, which may be empty.
Textbook best_textbook(double acceptance, double cost_ratio, double work_ratio);

}  // namespace brinco::plan
