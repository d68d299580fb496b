// Recognisers of tool calls, for Dialect::match_calls.
#pragma once

#include "chat/dialect.h"

namespace brinco::chat {

// A call is {"name": N, "arguments" or "parameters": {...}}, or a list of those, between the dialect's call markers.
// Before any content it needs no markers, and may follow <|python_tag|>, or another call and ";".
// <function=N>{...}</function> is a call too.
CallMatch match_json_calls(std::string_view text, const Dialect& dialect, const CallContext& context);

}  // namespace brinco::chat
