#include "chat/dialect.h"

#include "chat/call_syntax.h"

namespace brinco::chat {

const Dialect& default_dialect() {
  static constexpr Dialect kDialect{.reasoning_open = "<think>",
                                    .reasoning_close = "</think>",
                                    .thinking_variable = "enable_thinking",
                                    .call_open = "<tool_call>",
                                    .call_close = "</tool_call>",
                                    .call_starts = "<",
                                    .match_calls = match_json_calls};
  return kDialect;
}

}  // namespace brinco::chat
