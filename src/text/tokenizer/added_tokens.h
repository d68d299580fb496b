// Tokens that are recognised in the text before the model sees it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/tokenizer/word_model.h"

namespace brinco::text {

struct AddedToken {
  static constexpr std::size_t kMaxBytes = 1024;  // Bounds the work at each position of the text.

  std::string content;
  bool special = false;      // adds nothing to a reply
  bool normalized = false;   // matched in the normalized text, by its normalized spelling
  bool single_word = false;  // never matched inside a word
  bool lstrip = false;       // absorbs the whitespace before it
  bool rstrip = false;       // absorbs the whitespace after it
};

// Assigns ids to added tokens as `tokenizers` does: the model's id for the same spelling, or else the next free id.
class AddedTokens {
 public:
  // Returns the token's id, or nothing if its content is empty. Adding the same content again replaces the options, but
  // a special token stays special. Throws if the content is too long or the id is in use.
  std::optional<Token> add(AddedToken token, const PieceTable& model_pieces);

  const PieceTable& pieces() const { return pieces_; }
  const std::map<Token, AddedToken>& by_id() const { return tokens_; }

 private:
  PieceTable pieces_;
  std::map<Token, AddedToken> tokens_;
};

// Splits a text at its added tokens, choosing the leftmost longest match.
class AddedTokenFinder {
 public:
  struct Section {
    std::size_t begin;
    std::size_t end;
    std::optional<Token> token;  // none for the text between tokens, which is never empty
  };

  void add(std::string_view spelling, Token id, const AddedToken& options);
  std::vector<Section> split(std::string_view text) const;

 private:
  struct Entry {
    Token id;
    std::size_t size;
    bool single_word, lstrip, rstrip;
  };

  const Entry* longest_prefix(std::string_view text) const;

  // A trie whose root is node 0.
  std::map<std::pair<std::uint32_t, char>, std::uint32_t> edges_;
  std::vector<std::optional<Entry>> nodes_{1};
  std::array<bool, 256> first_bytes_{};
};

}  // namespace brinco::text
