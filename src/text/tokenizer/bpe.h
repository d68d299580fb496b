#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/word_model.h"

namespace brinco::text {

// A character that is not in the vocabulary is encoded with byte tokens if possible, or else as the unknown token. If
// there is none, it is dropped.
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

  // Merges that are added earlier apply first. A repeated merge gets its later rank. Throws if either part or their
  // concatenation is not in the vocabulary.
  void add_merge(std::string_view left, std::string_view right);

  // The same from a line such as "a b". A line that starts with "#version" is a header.
  void add_merge(std::string_view line);

  // Uses SentencePiece's rule instead of a list of merges: two ranked pieces merge if their concatenation is ranked.
  // The lowest rank merges first, and the leftmost pair in a tie. `ranks` is indexed by id.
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
  // The tokens of the first code points, which cover the byte-level alphabet. This saves a hash lookup for each.
  std::array<std::optional<Token>, 384> low_characters_;
  ByteTokens byte_tokens_;
  FlatTable<Merge> merges_;
  // For merge_by_rank, indexed by the merged token. Listing every pair instead would take most of the loading time.
  std::vector<Merge> ranked_;
  std::uint32_t next_rank_ = 0;
};

}  // namespace brinco::text
