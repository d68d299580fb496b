// How a model marks its reasoning and writes tool calls. The prompt rules, the schema and the reply parser all take
// their markers from here, so support for another convention starts with a new Dialect.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/request.h"

namespace brinco::chat {

// The result of looking for tool calls at the start of a text.
struct CallMatch {
  std::vector<ToolCall> calls;  // empty if the text does not start with a complete call
  std::size_t size = 0;         // bytes that the calls take
  bool undecided = false;       // there is no call yet, but more text could complete one
};

// Where in a reply a call is looked for.
struct CallContext {
  std::span<const std::string> tools;  // the functions that may be called
  bool after_content = false;          // the reply already has content
  bool after_call = false;             // the reply already has a call
  bool last = false;                   // no more text will come
};

struct Dialect {
  std::string_view reasoning_open;
  std::string_view reasoning_close;
  std::string_view thinking_variable;  // the chat template's switch for reasoning
  std::string_view call_open;
  std::string_view call_close;
  std::string_view call_starts;  // the characters that can start a call after content
  CallMatch (*match_calls)(std::string_view text, const Dialect& dialect, const CallContext& context);
};

// <think> tags, and calls written as JSON in the forms of Hermes, Qwen and Llama 3. It serves every supported model.
const Dialect& default_dialect();

}  // namespace brinco::chat
