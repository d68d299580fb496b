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
  bool normalized = false;   // looked for after normalization, in its own normal form
  bool single_word = false;  // not inside a word
  bool lstrip = false;       // takes the whitespace before it
  bool rstrip = false;       // and after it
};

// Numbers added tokens as `tokenizers` does: by the model's id for the same spelling, or else by the next free one.
class AddedTokens {
 public:
  // Returns the id. Replaces the options of a token with the same content, which stays special if it was. Throws if
  // the content is too long or its id is taken; empty content is no token.
  std::optional<Token> add(AddedToken token, const PieceTable& model_pieces);

  const PieceTable& pieces() const { return pieces_; }
  const std::map<Token, AddedToken>& by_id() const { return tokens_; }

 private:
  PieceTable pieces_;
  std::map<Token, AddedToken> tokens_;
};

// Finds added tokens in a text: the leftmost, and of those the longest.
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
