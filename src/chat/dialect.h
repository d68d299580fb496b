// How each family of models marks its reasoning and writes tool calls. The prompt, the constraint, the parser and the
// stream all read the one table in dialect.cpp, so a new family is a new row.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "brinco/request.h"
#include "chat/argument_syntax.h"

namespace brinco::chat {

// One way to write a call. In a reply, any amount of whitespace may stand for the whitespace inside a marker.
struct CallForm {
  enum class Body {
    kObject,     // {"name": NAME, "arguments": {...}}; the parser also takes a list of them
    kList,       // a list of such objects; the parser also takes one alone
    kNamed,      // the name, `name_close`, and then the arguments
    kNamedList,  // a list of such calls, as in [f(a=1), g()]
  };

  std::string_view open{};
  Body body = Body::kObject;
  std::string_view close{};
  std::string_view name_close{};
  std::string_view id_open{};  // may follow the name, with an id that is ignored
  std::string_view arguments_key = "arguments";
  const ArgumentSyntax* syntax = &kJsonArguments;
  const ArgumentSyntax* other_syntax = nullptr;  // one that the parser takes too
  bool only_before_content = false;              // for a form that could also be a part of ordinary text
};

struct ReasoningMarkers {
  std::string_view open = "<think>";
  std::string_view close = "</think>";
  std::string_view interrupt{};  // the start of a call that also ends the reasoning
  bool optional = false;         // the model decides in each reply whether to reason
  bool recurs = false;           // its special token may open it again after content or a call
  bool in_content = false;       // the template wants earlier reasoning within the content
};

struct Dialect {
  std::string_view name;
  CallForm calls;
  ReasoningMarkers reasoning{};
  std::string_view token{};  // a token that gives the family away when its template shows no call
  std::string_view thinking_variable = "enable_thinking";  // the chat template's switch for reasoning
  bool harmony = false;                                    // the reply is a series of messages, as in harmony.h
};

// Models stray from the form that they were trained on, so the parser accepts the form of every row. The first row is
// for models about which nothing is known.
std::span<const Dialect> dialects();

// `sample` is what the model's template makes of a call of `function`, and may be empty. The calls and the reasoning
// are recognised separately, since fine-tunes mix them.
Dialect choose_dialect(std::string_view sample, std::string_view function,
                       const std::function<bool(std::string_view)>& has_token);

// What comes before and after the arguments of a call.
std::string call_prefix(const CallForm& form, std::string_view function);
std::string call_suffix(const CallForm& form);

// The text of calls whose arguments are JSON objects.
std::string write_calls(const CallForm& form, std::span<const ToolCall> calls);

}  // namespace brinco::chat
