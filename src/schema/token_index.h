// A vocabulary, arranged for finding all the tokens that a matcher takes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/vocabulary.h"
#include "sample/constraint.h"

namespace brinco::schema {

// Immutable, so thread-safe.
class TokenIndex {
 public:
  // In the order of their bytes, a trie laid flat: a walk skips from one that fails to its `end`.
  struct Node {
    int end;      // of the nodes below it
    Token token;  // that ends here, or kNoToken
    std::uint16_t depth;
    unsigned char byte;
  };
  static constexpr Token kNoToken = -1;

  // Longer tokens are never legal within JSON.
  static constexpr int kLongestToken = 1024;

  // A plain token is up to this many whole characters that need no escape in a JSON string.
  static constexpr int kLongestPlain = 24;

  // `sorted` has the ids below `width` in the order of their bytes. Those without bytes may stand anywhere or nowhere.
  TokenIndex(const Vocabulary& vocabulary, int width, std::span<const Token> sorted);

  std::span<const Node> all() const { return all_; }
  std::span<const Node> not_plain() const { return not_plain_; }

  // The plain tokens of at most so many characters.
  const TokenMask& plain(int characters) const {
    return plain_[characters < kLongestPlain ? characters : kLongestPlain];
  }

  // The ids that are in neither trie: special, unused or too long.
  std::span<const Token> others() const { return others_; }

 private:
  std::vector<Node> all_;
  std::vector<Node> not_plain_;
  std::vector<TokenMask> plain_;
  std::vector<Token> others_;
};

}  // namespace brinco::schema
