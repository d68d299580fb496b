// Recognises tool calls in the forms of dialect.h.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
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

// The JSON values and arguments that have been read in one text, so that no byte of them is read again when the text
// has grown. They are known by their offset and their syntax, which is null for a JSON value.
struct ReadValue {
  LenientValue read;
  bool is_object = false;           // it is whole and valid, and is an object or a string that holds one
  std::optional<std::string> text;  // if it is a whole string
};
using ReadValues = std::map<std::pair<std::size_t, const ArgumentSyntax*>, ReadValue>;

struct CallMatch {
  std::vector<ToolCall> calls;  // the whole calls at the start of the text; several only from a list
  std::size_t size = 0;         // bytes that they take
  bool undecided = false;       // more text could change the result, so `calls` is empty

  // Every call whose arguments have begun, whole or not. A longer text only appends to these and their arguments.
  struct Begun {
    std::string_view name;
    std::string_view arguments;  // valid until the ReadValues change
  };
  std::vector<Begun> begun;
  std::size_t begun_size = 0;  // bytes up to where the last of them ends or breaks off
};

// Looks for calls at the start of `text`. `values` must be empty, or come from a start of the same text.
CallMatch match_calls(std::string_view text, const CallContext& context, ReadValues& values);

// The position of the next byte after the first that could start a call after content, or npos.
std::size_t next_possible_call(std::string_view text);

// Whether a special token of this spelling is a part of some form's markers.
bool is_call_marker(std::string_view piece);

}  // namespace brinco::chat
