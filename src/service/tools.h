// The JSON of tools and their calls.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/request.h"

namespace brinco::service {

inline constexpr std::string_view kCallOpen = "<tool_call>";
inline constexpr std::string_view kCallClose = "</tool_call>";

struct Function {
  std::string name;
  std::string parameters;  // a JSON schema, or empty for none
};

bool is_json_object(std::string_view text);

// The call that a model's JSON object holds, if it is one. `inner` are the texts of the objects directly within it; the
// arguments keep their spelling if they are among those.
std::optional<ToolCall> parse_call(std::string_view object, std::span<const std::string_view> inner);

// The JSON schema of a reply that is one call of these functions or, with `many`, a list of calls. If `otherwise` is
// not empty, it is the schema of a reply that may come in place of calls.
std::string call_schema(const std::vector<Function>& functions, bool many, const std::string& otherwise);

// For a template that has no place for tools: moves the tools, calls and results into the messages' text, in the form
// that Hermes and Qwen use.
void spell_out_tools(Chat& chat);

}  // namespace brinco::service
