#include "chat/tools.h"

#include <algorithm>
#include <cctype>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "chat/lenient_json.h"
#include "chat/whitespace.h"
#include "formats/json.h"

namespace brinco::chat {
namespace {

using Json = nlohmann::ordered_json;

// Whether `object` has a value other than null under `key`.
bool has_value(const Json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

// Returns null if the text is not valid JSON.
Json try_parse(std::string_view text) {
  try {
    return parse_ordered_json(text, "");
  } catch (const Error&) {
    return {};
  }
}

// Rewrites the local references of a schema that has been moved to the JSON pointer `place`.
void move_references(Json& schema, const std::string& place) {
  if (!schema.is_structured()) return;
  for (const auto& [key, value] : schema.items()) {
    if (key == "$ref" && value.is_string()) {
      const std::string target = value.get<std::string>();
      if (target == "#" || target.starts_with("#/")) value = place + target.substr(1);
    }
    move_references(value, place);
  }
}

// Adds `schema` to `definitions`, and returns a reference to it. Errors in the schema will show `name`.
Json define(Json& definitions, std::string name, Json schema) {
  std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; });
  name += cat('-', definitions.size());
  const std::string place = "#/$defs/" + name;
  if (schema.is_object()) {
    schema.erase("$id");
    schema.erase("$schema");
  }
  move_references(schema, place);
  definitions[name] = std::move(schema);
  return {{"$ref", place}};
}

Json closed_object(const Json& properties) {
  Json required = Json::array();
  for (const auto& property : properties.items()) required.push_back(property.key());
  return {{"type", "object"}, {"properties", properties}, {"required", required}, {"additionalProperties", false}};
}

Json arguments_schema(const Function& function) {
  Json schema = try_parse(function.parameters);
  if (schema.empty()) return closed_object(Json::object());
  if (!schema.contains("type") && !schema.contains("$ref")) schema["type"] = "object";
  return schema;
}

// The schema of one call as an object with the name and the arguments or, for a list, of several.
std::string object_call_schema(const CallForm& form, std::span<const Function> functions, bool only_strict,
                               bool single) {
  Json definitions = Json::object();
  Json calls = Json::array();
  for (const Function& function : functions) {
    Json properties = Json::object();
    properties["name"]["const"] = function.name;
    properties[std::string(form.arguments_key)] = only_strict && !function.strict
                                                      ? Json{{"type", "object"}}
                                                      : define(definitions, function.name, arguments_schema(function));
    calls.push_back(closed_object(properties));
  }
  Json schema = calls.size() == 1 ? calls[0] : Json{{"anyOf", calls}};
  if (form.body == CallForm::Body::kList) {
    schema = Json{{"type", "array"}, {"items", schema}, {"minItems", 1}};
    if (single) schema["maxItems"] = 1;
  }
  schema["$defs"] = std::move(definitions);
  return schema.dump();
}

// Adds the types that a schema names, itself or in its alternatives.
void collect_types(const Json& schema, std::vector<Json>& types) {
  if (has_value(schema, "type")) types.insert(types.end(), schema["type"].begin(), schema["type"].end());
  if (has_value(schema, "enum")) {
    for (const Json& value : schema["enum"]) types.emplace_back(value.type_name());
  }
  for (const char* key : {"anyOf", "oneOf"}) {
    if (!has_value(schema, key)) continue;
    for (const Json& alternative : schema[key]) collect_types(alternative, types);
  }
}

ParameterType parameter_type(const Json& schema) {
  std::vector<Json> types;
  collect_types(schema, types);
  const bool nullable = std::erase(types, Json("null")) > 0;
  if (std::erase(types, Json("string")) == 0 || !types.empty()) return ParameterType::kJson;
  return nullable ? ParameterType::kStringOrNull : ParameterType::kString;
}

// Templates cannot hold integers beyond 63 bits, so these become strings. Returns false if the value is nested deeper
// than `levels`.
bool fit_for_template(Json& value, int levels) {
  if (value.is_number_unsigned() && value.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max()) {
    value = value.dump();
  }
  if (!value.is_structured()) return true;
  const auto fits = [levels](Json& item) { return fit_for_template(item, levels - 1); };
  return levels > 0 && std::all_of(value.begin(), value.end(), fits);
}

}  // namespace

ParameterType Function::type_of(const std::string& parameter) const {
  const auto found = types.find(parameter);
  return found == types.end() ? ParameterType::kJson : found->second;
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
    if (!has_value(parameters, "properties")) continue;
    for (const auto& [key, schema] : parameters["properties"].items()) function.types[key] = parameter_type(schema);
  }
  return functions;
}

const Function* find_function(std::span<const Function> functions, std::string_view name) {
  const auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

bool is_json_object(std::string_view text) { return !text.empty() && try_parse(text).is_object(); }

std::optional<std::string> parse_json_string(std::string_view json) {
  const Json value = try_parse(json);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

std::string parameter_json(std::string_view value, ParameterType type) {
  // Inside a list, a bare word such as Python's True is read as a value.
  const std::string_view trimmed = without_trailing_space(value.substr(leading_space(value)));
  const std::string list = cat('[', trimmed, ']');
  const LenientValue read = read_lenient_json(list);
  const Json parsed = read.size == list.size() ? try_parse(read.json) : Json();
  if (parsed.size() == 1 && (type == ParameterType::kJson || parsed[0].is_null())) {
    return read.json.substr(1, read.json.size() - 2);
  }
  return cat('"', json_escaped(value), '"');
}

std::string mend_arguments(const std::string& arguments) {
  constexpr int kLevelsAroundArguments = 6;  // messages, a message, its calls, a call, its function, and one to spare
  const std::string_view text = std::string_view(arguments).substr(leading_space(arguments));
  if (text.empty() || text == "null") return "{}";
  Json value = try_parse(text);
  if (value.is_string()) value = try_parse(value.get<std::string>());  // encoded twice
  if (value.is_null()) {
    const LenientValue read = read_lenient_json(text);
    if (read.state != LenientValue::State::kBroken && (read.size == text.size() || !read.closing.empty())) {
      value = try_parse(read.json + read.closing);
    }
  }
  if (value.is_object() && fit_for_template(value, kMaxJsonDepth - kLevelsAroundArguments)) return value.dump();
  return cat(R"({"arguments": ")", json_escaped(arguments), "\"}");
}

std::vector<schema::Trigger> call_triggers(const CallForm& form, std::span<const Function> functions, bool only_strict,
                                           bool single) {
  const auto trigger_text = [](std::string_view text) { return std::string(without_trailing_space(text)); };
  if (form.body != CallForm::Body::kNamed && !form.open.empty()) {
    const std::string close(form.close.substr(leading_space(form.close)));
    return {{trigger_text(form.open), object_call_schema(form, functions, only_strict, single), close}};
  }
  std::vector<schema::Trigger> triggers;
  for (const Function& function : functions) {
    if (only_strict && !function.strict) continue;
    triggers.push_back({trigger_text(call_prefix(form, function.name)), arguments_schema(function).dump(),
                        call_suffix(form), function.name});
  }
  return triggers;
}

}  // namespace brinco::chat
