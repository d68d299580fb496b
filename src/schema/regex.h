// Regular expressions for the `pattern` keyword, and the patterns that implement the `format` keyword.
#pragma once

#include <string>
#include <string_view>

#include "schema/automaton.h"

namespace brinco::schema {

// Returns the set of strings in which `pattern` finds a match. Syntax outside the subset in docs/json-schema.md is
// refused with an error that names `path`.
Automaton compile_regex(std::string_view pattern, const std::string& path, Budget& budget);

// A pattern whose strings all have the format, or an empty one if the format is not known.
std::string format_pattern(std::string_view format);

// Whether the format is only an annotation that does not constrain a string, such as "password" or "int32".
bool is_annotation_format(std::string_view format);

}  // namespace brinco::schema
