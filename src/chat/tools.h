// The functions that a chat's tools define.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/request.h"

namespace brinco::chat {

// As in JSON Schema, but an integer is a "number". Empty if any type may come.
using TypeNames = std::set<std::string>;

struct Function {
  std::string name;
  std::string parameters{};  // a JSON schema, or empty for none
  bool strict = false;
  bool constrained = false;  // the reply's calls of it are made to meet the schema
  std::map<std::string, TypeNames> types{};
  TypeNames other_types{};  // of the parameters that are not in `types`

  const TypeNames& types_of(const std::string& parameter) const;
};

// The functions in Chat::tools, each given bare or under "function". A tool without a name cannot be called, and is
// left out. Throws InvalidArgument for a tool that is not a JSON object.
std::vector<Function> read_functions(const std::vector<std::string>& tools);

// Those that a reply may call under this choice. Throws InvalidArgument for a choice that cannot be met.
std::vector<Function> callable_functions(const std::vector<std::string>& tools, const ToolChoice& choice);

// Null if there is none of that name.
const Function* find_function(std::span<const Function> functions, std::string_view name);

}  // namespace brinco::chat
