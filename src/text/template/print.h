// Formats values as Python does.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/template/value.h"

namespace brinco::jinja {

// str() and repr(). Both refuse values whose text would hold an address or a Python class name.
std::string to_text(const Value& value);
std::string to_repr(const Value& value);

// The parameters of json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style);

// `pattern % values`, with %s, %d and %%.
std::string format_percent(std::string_view pattern, const Items& values);

// str.format(), with fields that are empty, a number or a name.
std::string format_braces(std::string_view pattern, const Arguments& arguments);

}  // namespace brinco::jinja
