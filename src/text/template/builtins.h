// The filters, tests, methods and global functions that templates may use.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "text/template/value.h"

namespace brinco::jinja {

// Both throw if the name is not supported.
void require_filter(std::string_view name);
void require_test(std::string_view name);

Value apply_filter(std::string_view name, const Value& value, Arguments&& arguments);
bool apply_test(std::string_view name, const Value& value, Arguments&& arguments);

// The bound method, if the Python type has one of this name. Mutating methods are undefined, as in Jinja's sandbox.
std::optional<Value> find_method(const Value& value, std::string_view name);

std::optional<Value> find_global(std::string_view name);

// Wraps `body` as a callable value that throws if `body` leaves any argument unused.
Value make_function(std::string name, std::function<Value(Arguments&)> body);

// {% set space.name = value %}
void set_attribute(const Value& space, const std::string& name, Value value);

// The text of an argument that may be none.
std::optional<std::string_view> optional_text(const Value& value);

}  // namespace brinco::jinja
