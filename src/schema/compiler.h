// The second stage of compiling: from rules (rules.h) to the shapes and choices of a grammar (grammar.h).
#pragma once

#include "schema/grammar.h"
#include "schema/notes.h"

namespace brinco::schema {

// The grammar gets one root for each of `roots`. `has_conditions` tells whether any rule that they lead to has one.
Grammar compile_rules(const Rules& roots, bool has_conditions, Budget& budget, Notes& notes);

}  // namespace brinco::schema
