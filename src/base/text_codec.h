#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/vocabulary.h"

namespace brinco {

// Appends the tokens of valid UTF-8 text. It recognises special tokens spelled in the text, but adds none, such as BOS.
using Encode = std::function<void(std::string_view text, std::vector<Token>& out)>;

// Converts between one model's tokens and bytes, for fragments cut from anywhere in a text. Not thread-safe.
class TextCodec {
 public:
  static constexpr Token kNone = -1;

  // `width` is the number of rows of the model's embedding. The vocabulary must outlive the codec.
  TextCodec(const Vocabulary& vocabulary, int width, Encode encode);

  // A token's bytes, or a special token's spelling. Empty for an id that has no token.
  std::string_view text(Token token) const;
  bool is_special(Token token) const { return !text(token).empty() && vocabulary_->bytes(token).empty(); }

  // Whether `other` can represent the token: it is ordinary text, or a special token that both vocabularies have.
  bool carries_over(Token token, const TextCodec& other) const;

  // The token whose text is exactly `whole`, or kNone.
  Token find(std::string_view whole) const;
  std::span<const Token> starting_with(std::string_view prefix) const;

  // Appends the tokens that the bytes would have in the middle of a text, so no space is added in front. The bytes may
  // begin or end in the middle of a character. Bytes that the vocabulary cannot represent are left out.
  void encode(std::string_view bytes, std::vector<Token>& out);

 private:
  void encode_characters(std::string_view characters, bool line_follows, std::vector<Token>& out);
  std::size_t encode_partial_character(std::string_view bytes, std::size_t first, std::vector<Token>& out);

  const Vocabulary* vocabulary_;
  int size_;
  Encode encode_;
  std::vector<Token> by_text_;  // all tokens, sorted by their text
  // Some tokenizers add a space to the start of a text. This prefix absorbs it, and its tokens are then dropped.
  std::string_view prefix_;
  std::ptrdiff_t prefix_tokens_ = 0;
  std::string scratch_;
};

}  // namespace brinco
