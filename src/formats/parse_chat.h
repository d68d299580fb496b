#pragma once

#include <string>
#include <string_view>

#include "brinco/request.h"

namespace brinco {

// Parses a JSON object with "messages" and, optionally, "tools" and "chat_template_kwargs", for callers that need
// no JSON library of their own. Errors start with `origin`, or with the name of one of the last two.
Chat parse_chat(std::string_view text, const std::string& origin);

}  // namespace brinco
