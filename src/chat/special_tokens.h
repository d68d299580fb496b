// Keeps the tokenizer from recognising special tokens in text that strangers wrote.
#pragma once

#include <array>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>

#include "base/vocabulary.h"

namespace brinco::chat {

class SpecialSpellings {
 public:
  // The vocabulary must outlive it.
  explicit SpecialSpellings(const Vocabulary& vocabulary);

  // Puts `separator` after the first character of each special token that `text` spells. Tokenizer::encode removes it
  // again once it has looked for special tokens.
  void break_up(std::string& text, std::string_view separator) const;

 private:
  std::unordered_set<std::string_view> spellings_;
  std::array<std::set<std::size_t>, 256> sizes_;  // by first byte
};

}  // namespace brinco::chat
