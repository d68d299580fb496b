#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/word_model.h"

namespace brinco::text {

// Finds the segmentation of a word with the highest total score (Viterbi), in linear time. A run of characters that no
// piece covers becomes byte tokens, or else one unknown token. encode() throws if there is no such token.
class Unigram final : public WordModel {
 public:
  // `scores` is indexed by id. Throws if a piece is longer than kMaxPieceBytes, or if no piece has the id `unknown`.
  Unigram(PieceTable pieces, std::vector<double> scores, std::optional<Token> unknown, bool byte_fallback);

  const PieceTable& pieces() const override { return pieces_; }
  void encode(std::string_view word, std::vector<Token>& out) const override;

 private:
  static constexpr Token kNone = -1;

  // The last step of the best path to some offset.
  struct Step {
    double total = 0;
    std::uint32_t size = 0;
    Token token = kNone;
  };

  std::vector<Step> best_paths(std::string_view word) const;
  void append_unknown(std::string_view run, std::vector<Token>& out) const;

  PieceTable pieces_;
  std::vector<double> scores_;
  std::optional<Token> unknown_;
  double unknown_score_;
  ByteTokens byte_tokens_;

  // A trie of characters whose root is node 0.
  FlatTable<std::uint32_t> edges_;
  std::vector<Token> node_tokens_{kNone};
};

}  // namespace brinco::text
