// Keeps the tokenizer from recognising special tokens in text that strangers wrote.
#pragma once

#include <array>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>

#include "base/vocabulary.h"
#include "brinco/request.h"

namespace brinco::chat {

class SpecialSpellings {
 public:
  // The vocabulary must outlive it.
  explicit SpecialSpellings(const Vocabulary& vocabulary);

  // Puts `separator` after the first character of each special token that the message spells. Tokenizer::encode removes
  // it again once it has looked for special tokens.
  //
  // A system message is the operator's, and stays as it is. An assistant's is not safe, since a model repeats what it
  // is told. But it keeps `markers`, the only special tokens that a reply's text can have come from.
  void break_up(Message& message, std::string_view separator, const std::map<Token, std::string>& markers) const;

 private:
  std::string_view spelling_at(std::string_view text) const;

  std::unordered_set<std::string_view> spellings_;
  std::array<std::set<std::size_t>, 256> sizes_;  // by first byte
};

}  // namespace brinco::chat
