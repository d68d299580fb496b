#pragma once

#include <vector>

#include "base/vocabulary.h"

namespace brinco {

// How far two vocabularies agree, by the spelling of their tokens.
struct Overlap {
  int target_tokens = 0;
  int draft_tokens = 0;
  int shared = 0;
  int same_id = 0;
  std::vector<Token> moved;    // a few of the target's tokens that the draft has under another id
  std::vector<Token> missing;  // and a few that it lacks
};

// Which of a draft model's ids stands for which of the target's.
class TokenMap {
 public:
  static constexpr Token kMissing = -1;

  // Equal ids, for models that share a tokenizer. The widths are those of the embeddings, which may be padded.
  TokenMap(int target_width, int draft_width);

  // Pairs tokens by their spelling, and what is left by id, which covers renamed tokens.
  TokenMap(const Vocabulary& target, int target_width, const Vocabulary& draft, int draft_width);

  // All zero for equal ids.
  const Overlap& overlap() const { return overlap_; }

  // A token that the draft lacks reads as its token 0, which costs some acceptance and nothing else.
  Token to_draft(Token token) const { return to_draft_[token] == kMissing ? 0 : to_draft_[token]; }
  Token to_target(Token token) const { return to_target_[token]; }

  // Whether it is one of the target's ids at all.
  bool knows(Token token) const { return token >= 0 && token < std::ssize(to_draft_); }

 private:
  void pair_by_id();

  std::vector<Token> to_draft_;
  std::vector<Token> to_target_;
  Overlap overlap_;
};

}  // namespace brinco
