#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/word_model.h"

namespace brinco::text {

// A character that the vocabulary lacks becomes its bytes, or else the unknown token, or else nothing.
struct BpeOptions {
  bool byte_fallback = false;
  std::optional<std::string> unknown_piece;
  bool fuse_unknown = false;   // one unknown token for a run of such characters
  bool ignore_merges = false;  // a word that is in the vocabulary is one token, whatever the merges say
};

// Byte-pair encoding, in time n log n for a word of n characters.
class Bpe final : public WordModel {
 public:
  static constexpr std::uint32_t kUnranked = UINT32_MAX;

  Bpe(PieceTable pieces, BpeOptions options);

  // Earlier merges apply first; a repeated one takes its last place.
  // Throws if either part or their join is not in the vocabulary.
  void add_merge(std::string_view left, std::string_view right);

  // The same from a line such as "a b". A line that starts with "#version" is a header.
  void add_merge(std::string_view line);

  // SentencePiece's rule, in place of a list: two ranked pieces merge if their join is ranked, the lowest rank first
  // and then the leftmost. `ranks` go by id.
  void merge_by_rank(const std::vector<std::uint32_t>& ranks);

  const PieceTable& pieces() const override { return pieces_; }
  void encode(std::string_view word, std::vector<Token>& out) const override;

 private:
  struct Merge {
    std::uint32_t rank;
    Token result;
  };

  void append_characters(std::string_view word, std::vector<Token>& out) const;
  const Merge* find_merge(Token left, Token right, std::string& scratch) const;
  void merge_tail(std::vector<Token>& tokens, std::size_t first) const;

  PieceTable pieces_;
  BpeOptions options_;
  std::array<std::optional<Token>, 384> low_characters_;  // Spares byte-level vocabularies a hash for each character.
  ByteTokens byte_tokens_;
  FlatTable<Merge> merges_;
  std::vector<Merge> ranked_;  // by result. Listing every pair instead would take most of the loading time.
  std::uint32_t next_rank_ = 0;
};

}  // namespace brinco::text
