// The last stage of compiling: finds out which shapes have values, so that the matcher never enters a dead end.
#pragma once

#include "schema/grammar.h"

namespace brinco::schema {

// Fills in Member::required_left and the depth of every array, object and choice.
void measure_depths(Grammar& grammar, Budget& budget);

// Whether an array without duplicates can surely reach its minimum length, whichever items come first. Call it after
// measure_depths.
bool has_enough_distinct_items(const Shape& array, const Grammar& grammar, Budget& budget);

// For the error message of an unsatisfiable choice: the innermost choice that makes it so.
int innermost_unsatisfiable_choice(const Grammar& grammar, int choice);

}  // namespace brinco::schema
