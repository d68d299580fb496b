#include "formats/chat_json.h"

#include "base/fail.h"
#include "formats/parse_chat.h"

namespace brinco {
namespace {

using json = nlohmann::ordered_json;

std::string string_field(const json& object, const char* key, const std::string& origin) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string()) fail(origin, ": \"", key, "\" must be a string");
  return found->get<std::string>();
}

// OpenAI writes the arguments as a string of JSON, and transformers as an object.
ToolCall to_tool_call(const json& value, const std::string& origin) {
  const json& function = has(value, "function") ? value["function"] : value;
  ToolCall call{.name = string_field(function, "name", origin), .id = optional_string(value, "id", origin)};
  if (!has(function, "arguments")) return call;
  json arguments = function["arguments"];
  if (arguments.is_string()) {
    const std::string text = arguments.get<std::string>();
    arguments = text.empty() ? json::object() : parse_ordered_json(text, origin + ", arguments");
  }
  if (!arguments.is_object()) fail(origin, R"(: "arguments" must be an object, or a string that holds one)");
  call.arguments = arguments.dump();
  return call;
}

// Text parts are joined by line breaks, as vLLM and llama.cpp join them.
std::string to_content(const json& message, const std::string& origin) {
  if (!has(message, "content") || !message["content"].is_array()) return string_field(message, "content", origin);
  std::string content;
  int number = 0;
  for (const json& part : message["content"]) {
    if (number++ > 0) content += '\n';
    const std::string where = cat(origin, ", part ", number);
    const std::string type = part.is_string() ? "" : optional_string(part, "type", where);
    if (!type.empty() && type != "text" && type != "input_text" && type != "output_text" && type != "refusal") {
      fail(where, ": only text is supported, not the type ", json(type).dump(-1, ' ', true).substr(0, 40));
    }
    content +=
        part.is_string() ? part.get<std::string>() : string_field(part, type == "refusal" ? "refusal" : "text", where);
  }
  return content;
}

Message to_message(const json& value, const std::string& origin) {
  Message message{.role = string_field(value, "role", origin),
                  .tool_call_id = optional_string(value, "tool_call_id", origin),
                  .name = optional_string(value, "name", origin)};
  if (has(value, "tool_calls")) {
    if (!value["tool_calls"].is_array()) fail(origin, R"(: "tool_calls" must be a list)");
    for (const json& call : value["tool_calls"]) {
      message.tool_calls.push_back(to_tool_call(call, cat(origin, ", tool call ", message.tool_calls.size() + 1)));
    }
  }
  const bool may_be_silent = !message.tool_calls.empty() || message.role == "assistant";
  if (!may_be_silent || has(value, "content")) message.content = to_content(value, origin);
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    if (message.reasoning_content.empty()) message.reasoning_content = optional_string(value, key, origin);
  }
  return message;
}

}  // namespace

bool has(const json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

std::string optional_string(const json& object, const char* key, const std::string& origin) {
  return has(object, key) ? string_field(object, key, origin) : "";
}

std::vector<Message> to_messages(const json& list, const std::string& origin) {
  if (!list.is_array() || list.empty()) fail(origin, ": \"messages\" must be a list of one message or more");
  std::vector<Message> messages;
  for (const json& item : list) messages.push_back(to_message(item, cat(origin, ", message ", messages.size() + 1)));
  return messages;
}

std::vector<std::string> to_tools(const json& list, const std::string& origin) {
  if (!list.is_array()) fail(origin, ": expected a list of tools, found ", list.type_name());
  std::vector<std::string> tools;
  for (const json& tool : list) {
    if (!tool.is_object()) fail(origin, ", tool ", tools.size() + 1, ": expected an object, found ", tool.type_name());
    tools.push_back(tool.dump());
  }
  return tools;
}

std::map<std::string, std::string> to_variables(const json& object, const std::string& origin) {
  if (!object.is_object()) fail(origin, R"(: "chat_template_kwargs" must be an object)");
  std::map<std::string, std::string> variables;
  for (const auto& [name, value] : object.items()) {
    if (name == "messages" || name == "tools")
      fail(origin, ": \"", name, R"(" belongs outside "chat_template_kwargs")");
    variables[name] = value.dump();
  }
  return variables;
}

Chat parse_chat(std::string_view text, const std::string& origin) {
  constexpr const char* kVariables = "chat_template_kwargs";
  const json value = parse_ordered_json(text, origin);
  Chat chat{to_messages(has(value, "messages") ? value["messages"] : json(), origin)};
  if (has(value, "tools")) chat.tools = to_tools(value["tools"], "tools");
  if (has(value, kVariables)) chat.variables = to_variables(value[kVariables], kVariables);
  return chat;
}

}  // namespace brinco
