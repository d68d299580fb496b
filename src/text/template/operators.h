// Operators, subscripts and attributes, as Jinja's immutable sandbox applies them.
#pragma once

#include <string_view>

#include "text/template/value.h"

namespace brinco::jinja {

// `op` is one of + - * / // % ** ~
Value apply_operator(std::string_view op, const Value& a, const Value& b);
// `op` is + or -.
Value apply_sign(std::string_view op, const Value& value);
// `op` is one of == != < <= > >= in, or "not in".
bool apply_comparison(std::string_view op, const Value& a, const Value& b);

// value.name tries a method before a key, and value[key] the reverse. If neither exists, the result is undefined.
Value get_attribute(const Value& value, std::string_view name);
Value get_item(const Value& value, const Value& key);
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace brinco::jinja
