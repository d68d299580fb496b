// The characters of a Unicode property, for \p{...} in patterns. The data is PCRE2's.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "schema/budget.h"

namespace brinco::schema {

// Inclusive ranges of characters.
using CharSet = std::vector<std::pair<char32_t, char32_t>>;

// `name` is a general category such as L or Letter, a script such as Script=Greek or Greek, or a binary property such
// as Alphabetic. Returns null for any other name. Thread-safe.
const CharSet* characters_with_property(const std::string& name, Budget& budget);

// The characters whose properties are not known. A validator with newer data may give them any property, so they are
// generated neither for a property nor for its negation.
CharSet unassigned_characters(Budget& budget);

}  // namespace brinco::schema
