#include "chat/tools.h"

#include <algorithm>
#include <iterator>

#include "base/fail.h"
#include "chat/json.h"

namespace brinco::chat {
namespace {

// The schemas that `schema` refers to or combines. A reference is followed only to a definition of `root`.
std::vector<const Json*> parts_of(const Json& schema, const Json& root) {
  std::vector<const Json*> parts;
  for (const char* key : {"anyOf", "oneOf", "allOf"}) {
    if (!has_value(schema, key)) continue;
    for (const Json& part : schema[key]) parts.push_back(&part);
  }
  if (!has_value(schema, "$ref") || !schema["$ref"].is_string()) return parts;
  const auto& target = schema["$ref"].get_ref<const std::string&>();
  for (const char* key : {"$defs", "definitions"}) {
    const std::string prefix = cat("#/", key, '/');
    if (!target.starts_with(prefix) || !has_value(root, key)) continue;
    if (const auto found = root[key].find(target.substr(prefix.size())); found != root[key].end())
      parts.push_back(&*found);
  }
  return parts;
}

constexpr std::size_t kMaxSchemas = 32;  // references may form a cycle

// The types that a schema names, itself or in its parts.
TypeNames named_types(const Json& schema, const Json& root) {
  TypeNames types;
  std::vector<const Json*> schemas = {&schema};
  for (std::size_t i = 0; i < std::min(schemas.size(), kMaxSchemas); ++i) {
    const Json& one = *schemas[i];
    if (has_value(one, "nullable") && one["nullable"] == true) types.insert("null");
    if (has_value(one, "enum")) {
      for (const Json& value : one["enum"]) types.insert(value.type_name());
    } else if (one.contains("const")) {
      types.insert(one["const"].type_name());
    } else if (has_value(one, "type")) {
      for (const Json& type : one["type"]) types.insert(type.is_string() ? type.get<std::string>() : "");
    } else {
      std::ranges::copy(parts_of(one, root), std::back_inserter(schemas));
    }
  }
  if (types.erase("integer") > 0) types.insert("number");
  return types;
}

void read_parameter_types(const Json& parameters, Function& function) {
  std::vector<const Json*> schemas = {&parameters};
  for (std::size_t i = 0; i < std::min(schemas.size(), kMaxSchemas); ++i) {
    const Json& one = *schemas[i];
    std::ranges::copy(parts_of(one, parameters), std::back_inserter(schemas));
    if (has_value(one, "additionalProperties")) {
      function.other_types.merge(named_types(one["additionalProperties"], parameters));
    }
    if (!has_value(one, "properties")) continue;
    for (const auto& [key, schema] : one["properties"].items())
      function.types[key].merge(named_types(schema, parameters));
  }
}

}  // namespace

const TypeNames& Function::types_of(const std::string& parameter) const {
  const auto found = types.find(parameter);
  return found == types.end() ? other_types : found->second;
}

std::vector<Function> read_functions(const std::vector<std::string>& tools) {
  std::vector<Function> functions;
  for (const std::string& text : tools) {
    const Json tool = try_parse(text);
    if (!tool.is_object()) throw InvalidArgument("tools", "each must be a JSON object");
    const Json& given = has_value(tool, "function") ? tool["function"] : tool;
    if (!has_value(given, "name") || !given["name"].is_string()) continue;
    Function& function = functions.emplace_back(Function{given["name"].get<std::string>()});
    const auto is_strict = [](const Json& holder) { return has_value(holder, "strict") && holder["strict"] == true; };
    function.strict = is_strict(given) || is_strict(tool);
    if (!has_value(given, "parameters") || !given["parameters"].is_object()) continue;
    const Json& parameters = given["parameters"];
    function.parameters = parameters.dump();
    read_parameter_types(parameters, function);
  }
  return functions;
}

const Function* find_function(std::span<const Function> functions, std::string_view name) {
  const auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

std::vector<Function> callable_functions(const std::vector<std::string>& tools, const ToolChoice& choice) {
  if (!choice.function.empty() && choice.mode != ToolChoice::Mode::kRequired) {
    throw InvalidArgument("tool_choice", "a function can be named only when a call is required");
  }
  if (choice.mode == ToolChoice::Mode::kNone) return {};
  std::vector<Function> functions = read_functions(tools);
  const auto keep_only = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (find_function(functions, name) != nullptr) continue;
      throw InvalidArgument("tool_choice", cat(R"(no function in "tools" is named ")", excerpt(name), '"'));
    }
    std::erase_if(functions, [&](const Function& function) { return std::ranges::count(names, function.name) == 0; });
  };
  if (!choice.allowed.empty()) keep_only(choice.allowed);
  if (!choice.function.empty()) keep_only({choice.function});
  if (choice.mode == ToolChoice::Mode::kRequired && functions.empty()) {
    throw InvalidArgument("tool_choice", R"("required" needs "tools")");
  }
  return functions;
}

}  // namespace brinco::chat
