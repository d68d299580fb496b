// Regular expressions for the `pattern` keyword, and the patterns that implement the `format` keyword.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "schema/automaton.h"

namespace brinco::schema {

// Returns the set of strings in which `pattern` finds a match. Syntax outside the subset in docs/json-schema.md is
// refused with an error that names `path`.
Automaton compile_regex(std::string_view pattern, const std::string& path, Budget& budget);

// A pattern whose strings all have the format, or an empty one if the format is not known.
std::string format_pattern(std::string_view format);

// Compiles a result of format_pattern(). There are few, so each is compiled once and kept. Thread-safe.
std::shared_ptr<const Automaton> compile_format(const std::string& pattern);

// Whether the format is only an annotation that does not constrain a string, such as "password" or "int32".
bool is_annotation_format(std::string_view format);

}  // namespace brinco::schema
