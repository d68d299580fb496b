// An index of a vocabulary, for finding all the tokens that a matcher accepts.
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
  // A node of a byte trie that is stored in preorder. When a node's byte is illegal, a walk jumps to its `end`.
  struct Node {
    int end;      // the index just past this node's subtree
    Token token;  // the token that ends here, or kNoToken
    std::uint16_t depth;
    unsigned char byte;
  };
  static constexpr Token kNoToken = -1;

  // Longer tokens are never legal within JSON.
  static constexpr int kLongestToken = 1024;

  // A token is plain if it has at most this many complete characters, none of which needs an escape in a JSON string
  // or may end a string in another notation.
  static constexpr int kLongestPlain = 24;

  // `sorted` holds the ids below `width`, sorted by their bytes. Ids without bytes may be anywhere in it, or absent.
  TokenIndex(const Vocabulary& vocabulary, int width, std::span<const Token> sorted);

  std::span<const Node> all() const { return all_; }
  std::span<const Node> not_plain() const { return not_plain_; }

  // The plain tokens that have at most `characters` characters.
  const TokenMask& plain(int characters) const {
    return plain_[characters < kLongestPlain ? characters : kLongestPlain];
  }

  const TokenMask& with_comma() const { return with_comma_; }

  // The ids that are in neither trie: special, unused or too long.
  std::span<const Token> others() const { return others_; }

 private:
  std::vector<Node> all_;
  std::vector<Node> not_plain_;
  std::vector<TokenMask> plain_;
  TokenMask with_comma_;
  std::vector<Token> others_;
};

}  // namespace brinco::schema
