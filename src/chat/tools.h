// The JSON of tools and their calls.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/dialect.h"
#include "schema/reply_rules.h"

namespace brinco::chat {

// How to read a parameter whose value is written without quotes.
enum class ParameterType {
  kString,
  kStringOrNull,
  kJson,  // JSON if it can be read as such, and otherwise a string
};

struct Function {
  std::string name;
  std::string parameters{};  // a JSON schema, or empty for none
  bool strict = false;
  std::map<std::string, ParameterType> types{};

  ParameterType type_of(const std::string& parameter) const;
};

// The functions in Chat::tools, each given bare or under "function". A tool without a name cannot be called, and is
// left out. Throws InvalidArgument for a tool that is not a JSON object.
std::vector<Function> read_functions(const std::vector<std::string>& tools);

// Null if there is none of that name.
const Function* find_function(std::span<const Function> functions, std::string_view name);

bool is_json_object(std::string_view text);
std::optional<std::string> parse_json_string(std::string_view json);

// The JSON of a parameter's value that was written without quotes. The type is not kString.
std::string parameter_json(std::string_view value, ParameterType type);

// The arguments of an earlier call as an object that a template can print. Arguments that were cut off are closed, and
// anything else that is not an object is kept under the key "arguments".
std::string mend_arguments(const std::string& arguments);

// The triggers that make a call in `form` meet its function's parameters. With `only_strict`, the other functions take
// any object. With `single`, a list holds one call.
std::vector<schema::Trigger> call_triggers(const CallForm& form, std::span<const Function> functions, bool only_strict,
                                           bool single);

}  // namespace brinco::chat
