#pragma once

#include <map>
#include <string>

#include "brinco/reply.h"
#include "chat/reply_parser.h"

namespace brinco {

struct ReplyReader::State {
  chat::ReplyParser parser;
  std::map<Token, std::string> hidden_markers;  // special tokens that spell a marker
};

}  // namespace brinco
