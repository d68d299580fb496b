// The arguments of calls, as models and clients write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace brinco::chat {

bool is_json_object(std::string_view text);
std::optional<std::string> parse_json_string(std::string_view json);

// The arguments of an earlier call as an object that a template can print. Arguments that were cut off are closed, and
// anything else that is not an object is kept under the key "arguments".
std::string mend_arguments(const std::string& arguments);

// Gives a tool that has no description an empty one.
void supply_description(std::string& tool);

// Turns the integers that a template cannot hold into strings, such as the maximum in the schema of a uint64.
void quote_huge_integers(std::string& json);

}  // namespace brinco::chat
