#pragma once

#include <map>
#include <string_view>

#include "brinco/reply.h"
#include "chat/reply_parser.h"

namespace brinco {

struct ReplyReader::State {
  chat::ReplyParser parser;
  std::map<Token, std::string_view> hidden_markers;  // special tokens that spell one of the dialect's markers
};

}  // namespace brinco
