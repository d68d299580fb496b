#include "chat/tools.h"

#include <cctype>
#include <utility>

#include "base/fail.h"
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

std::string describe_tools(const std::vector<std::string>& tools, const Dialect& dialect) {
  std::string guide = "These tools are at hand, one a line:\n<tools>\n";
  for (const std::string& tool : tools) guide += tool + "\n";
  return cat(guide, "</tools>\nTo use one, write:\n", dialect.call_open,
             "\n{\"name\": <its name>, \"arguments\": <a JSON object>}\n", dialect.call_close, "\n\n");
}

}  // namespace

std::vector<Function> read_functions(const std::vector<std::string>& tools) {
  std::vector<Function> functions;
  for (const std::string& text : tools) {
    const Json tool = try_parse(text);
    if (!tool.is_object()) throw InvalidArgument("tools", "each must be a JSON object");
    const Json& function = has_value(tool, "function") ? tool["function"] : tool;
    if (!has_value(function, "name") || !function["name"].is_string()) continue;
    const bool has_parameters = has_value(function, "parameters") && function["parameters"].is_object();
    functions.push_back({function["name"].get<std::string>(), has_parameters ? function["parameters"].dump() : ""});
  }
  return functions;
}

bool is_json_object(std::string_view text) { return !text.empty() && try_parse(text).is_object(); }

std::optional<ToolCall> parse_call(std::string_view object, std::span<const std::string_view> inner) {
  const Json call = try_parse(object);
  if (!has_value(call, "name") || !call["name"].is_string()) return {};
  const char* key = call.contains("arguments") ? "arguments" : "parameters";
  // An object with any other field stays content, so that nothing is lost.
  if (call.size() != 1 + call.count(key) + call.count("type") + call.count("id")) return {};
  ToolCall found{.name = call["name"].get<std::string>()};
  if (!has_value(call, key)) return found;
  const Json& arguments = call[key];
  if (arguments.is_string()) {
    found.arguments = arguments.get<std::string>();
  } else {
    found.arguments = arguments.is_object() && inner.size() == 1 ? std::string(inner[0]) : arguments.dump();
  }
  return is_json_object(found.arguments) ? std::optional(found) : std::nullopt;
}

std::string call_schema(const std::vector<Function>& functions, bool many, const std::string& otherwise) {
  Json definitions = Json::object();
  Json calls = Json::array();
  for (const Function& function : functions) {
    Json properties = Json::object();
    properties["name"]["const"] = function.name;
    properties["arguments"] = define(definitions, function.name, arguments_schema(function));
    calls.push_back(closed_object(properties));
  }
  Json schema = calls.size() == 1 ? calls[0] : Json{{"anyOf", calls}};
  if (many) schema = Json{{"type", "array"}, {"items", schema}, {"minItems", 1}};
  if (!otherwise.empty()) {
    const Json format = try_parse(otherwise);
    if (format.is_null()) throw InvalidArgument("json_schema", "not valid JSON");
    schema = Json{{"anyOf", Json::array({define(definitions, "response_format", format), schema})}};
  }
  schema["$defs"] = std::move(definitions);
  return schema.dump();
}

void inline_tools(Chat& chat, const Dialect& dialect) {
  std::vector<Message> messages;
  bool after_result = false;
  for (Message& message : chat.messages) {
    for (const ToolCall& call : std::exchange(message.tool_calls, {})) {
      message.content +=
          cat(message.content.empty() ? "" : "\n", dialect.call_open, "\n{\"name\": ", Json(call.name).dump(),
              ", \"arguments\": ", call.arguments, "}\n", dialect.call_close);
    }
    const bool is_result = message.role == "tool";
    if (is_result) message = {"user", "<tool_response>\n" + message.content + "\n</tool_response>"};
    // Many templates require alternating roles, so consecutive results share a message.
    if (is_result && after_result) {
      messages.back().content += "\n" + message.content;
    } else {
      messages.push_back(std::move(message));
    }
    after_result = is_result;
  }
  if (!chat.tools.empty() && !messages.empty()) messages.front().content.insert(0, describe_tools(chat.tools, dialect));
  chat.messages = std::move(messages);
  chat.tools.clear();
}

}  // namespace brinco::chat
