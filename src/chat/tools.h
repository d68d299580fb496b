// The JSON of tools and their calls.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/request.h"
#include "chat/dialect.h"

namespace brinco::chat {

struct Function {
  std::string name;
  std::string parameters;  // a JSON schema, or empty for none
};

// The functions in Chat::tools, each given bare or under "function". A tool without a name cannot be called, and is
// left out. Throws InvalidArgument for a tool that is not a JSON object.
std::vector<Function> read_functions(const std::vector<std::string>& tools);

bool is_json_object(std::string_view text);

// Reads a JSON object that the model wrote as a call, if it is one. `inner` holds the texts of the objects nested
// directly inside it, so that the arguments can be returned exactly as they were written.
std::optional<ToolCall> parse_call(std::string_view object, std::span<const std::string_view> inner);

// The JSON schema of a reply that is one call of these functions or, with `many`, a list of calls. If `otherwise` is
// not empty, a value of that schema may come in place of the calls.
std::string call_schema(const std::vector<Function>& functions, bool many, const std::string& otherwise);

// For a template that has no place for tools: moves the tools, calls and results into the text of the messages.
void inline_tools(Chat& chat, const Dialect& dialect);

}  // namespace brinco::chat
