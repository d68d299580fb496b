#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/vocabulary.h"

namespace brinco {

// Appends the tokens of valid UTF-8. It recognises special tokens that the text spells, and adds none.
using Encode = std::function<void(std::string_view text, std::vector<Token>& out)>;

// One model's tokens to bytes and back, for stretches cut from anywhere in a text. One thread at a time.
class TextCodec {
 public:
  static constexpr Token kNone = -1;

  // `width` is that of the model's embedding. The vocabulary must outlive the codec.
  TextCodec(const Vocabulary& vocabulary, int width, Encode encode);

  // A token's bytes, or a special token's spelling. Empty for a number that is no token.
  std::string_view text(Token token) const;
  bool is_special(Token token) const { return !text(token).empty() && vocabulary_->bytes(token).empty(); }

  // Whether `other` can stand for the token: it is ordinary text, or a special token that both have.
  bool carries_over(Token token, const TextCodec& other) const;

  Token find(std::string_view whole) const;
  std::span<const Token> starting_with(std::string_view prefix) const;

  // Appends the tokens that the bytes would have in the middle of a text, so with no space put in front. They may begin
  // or end inside a character. What the vocabulary cannot spell is left out.
  void encode(std::string_view bytes, std::vector<Token>& out);

 private:
  void encode_characters(std::string_view characters, bool line_follows, std::vector<Token>& out);
  std::size_t encode_stray(std::string_view bytes, std::size_t first, std::vector<Token>& out);

  const Vocabulary* vocabulary_;
  int size_;
  Encode encode_;
  std::vector<Token> by_text_;
  std::string_view lead_;  // goes before every text, to take the space that some tokenizers put there
  std::ptrdiff_t lead_tokens_ = 0;
  std::string scratch_;
};

}  // namespace brinco
