#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "brinco/token.h"

namespace brinco {

// Finds where a text has ended the way a context does. Appending takes constant time, and so does a search: it follows
// hash chains of the last 8, 4, 2 and 1 tokens, and looks at only the newest few places in each.
class SuffixIndex {
 public:
  // Stands between texts. No match or continuation crosses it.
  static constexpr Token kBreak = -1;

  // Longer contexts are compared no further back than this.
  static constexpr int kLongestMatch = 96;

  struct Match {
    std::span<const Token> continuation;  // never empty; valid until the index changes
    float length;                         // in tokens, with some credit for agreement before one differing token
  };

  // Nothing allocates while it holds at most this many tokens.
  explicit SuffixIndex(int capacity);

  std::span<const Token> text() const { return text_; }
  void append(std::span<const Token> tokens);
  void clear();

  // Adds to `matches`.
  void find(std::span<const Token> context, std::vector<Match>& matches) const;

 private:
  static constexpr std::array kOrders = {8, 4, 2, 1};

  std::size_t bucket(int order_number, std::span<const Token> before) const;
  int agreement(std::span<const Token> context, int end) const;

  std::vector<Token> text_;
  std::size_t buckets_;  // for each order
  std::vector<int> newest_;
  std::vector<std::array<int, kOrders.size()>> older_;  // for each place, the previous one in its bucket; 0 for none
};

}  // namespace brinco
