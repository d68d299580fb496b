// Recognises tool calls in the forms of dialect.h.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "chat/dialect.h"
#include "chat/tools.h"

namespace brinco::chat {

// Where in a reply a call is looked for.
struct CallContext {
  std::span<const Function> functions;  // those that may be called
  bool after_content = false;           // the reply already has content
  bool after_call = false;              // the reply already has a call
  bool last = false;                    // no more text will come
};

struct CallMatch {
  std::vector<ToolCall> calls;  // the whole calls at the start of the text; several only from a list
  std::size_t size = 0;         // bytes that they take
  bool undecided = false;       // more text could change the result, so `calls` is empty

  // Every call whose arguments have begun, whole or not. A longer text only appends to these and their arguments.
  std::vector<ToolCall> begun;
  std::size_t begun_size = 0;  // bytes up to where the last of them ends or breaks off
};

// Looks for calls at the start of `text`.
CallMatch match_calls(std::string_view text, const CallContext& context);

// The position of the next byte after the first that could start a call after content, or npos.
std::size_t next_possible_call(std::string_view text);

// Whether a special token of this spelling is a part of some form's markers.
bool is_call_marker(std::string_view piece);

}  // namespace brinco::chat
