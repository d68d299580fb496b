#pragma once

#include <vector>

#include "base/vocabulary.h"

namespace brinco {

// Which of a draft model's ids stands for which of the target's.
class TokenMap {
 public:
  static constexpr Token kMissing = -1;

  // Equal ids, for models that share a tokenizer. The widths are those of the embeddings, which may be padded.
  TokenMap(int target_width, int draft_width);

  // Pairs tokens by their spelling, and what is left by id, which covers renamed tokens. Throws if too few have a
  // partner for the draft to follow the target's text.
  TokenMap(const Vocabulary& target, int target_width, const Vocabulary& draft, int draft_width);

  // A token that the draft lacks reads as its token 0, which costs some acceptance and nothing else.
  Token to_draft(Token token) const { return to_draft_[token] == kMissing ? 0 : to_draft_[token]; }
  Token to_target(Token token) const { return to_target_[token]; }

  // Whether it is one of the target's ids at all.
  bool knows(Token token) const { return token >= 0 && token < std::ssize(to_draft_); }

 private:
  void pair_by_id();

  std::vector<Token> to_draft_;
  std::vector<Token> to_target_;
};

}  // namespace brinco
