// The regular expressions of `pattern`, and the formats that are written as such.
#pragma once

#include <string>
#include <string_view>

#include "schema/automaton.h"

namespace brinco::schema {

// The strings in which `pattern` finds a match. Refuses what is outside the subset in docs/json-schema.md, under
// `path`.
Automaton compile_regex(std::string_view pattern, const std::string& path, Budget& budget);

// A pattern whose strings all have the format, or an empty one if the format is not known.
std::string format_pattern(std::string_view format);

// Whether the format says nothing about a string's text, as "password" and "int32" do not.
bool is_hint(std::string_view format);

}  // namespace brinco::schema
