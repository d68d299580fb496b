// Source text to tokens, with white space control, trim_blocks and lstrip_blocks applied.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace brinco::jinja {

struct Lexeme {
  enum Type { kText, kName, kString, kInteger, kFloat, kSymbol, kEnd };

  Type type;
  std::string text;  // The symbols include {{ }} {% and %}. A string's escapes are decoded.
  int line;
};

// The last lexeme is kEnd. After an exception, `line` is the line of the error.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace brinco::jinja
