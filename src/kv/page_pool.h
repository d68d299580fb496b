#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "batch/batch.h"

namespace brinco {

// Page numbers, and a trie of the prefixes that they hold. A page is free, held by one or more sequences, or idle:
// held by none, but still in the trie until its memory is needed.
//
// Whoever holds a page holds the pages before it, and releases them last to first. So the oldest idle page is a leaf.
class PagePool {
 public:
  static constexpr int kNone = -1;

  struct Match {
    int page = kNone;
    int tokens = 0;
  };

  // With more than `idle_limit` idle pages, the oldest is reused before memory that was never touched.
  PagePool(int pages, int idle_limit);

  int capacity() const { return capacity_; }
  int held() const { return held_; }
  int available() const { return capacity_ - held_; }

  // A page held once and in no trie. Requires available() > 0.
  int acquire();
  void share(int page);
  void release(int page);

  // Records that a held page follows `parent` (kNone for a first page) and holds these tokens, which must stay as
  // they are. Only full pages may be parents.
  void publish(int page, int parent, std::uint64_t salt, std::span<const Token> tokens);

  // The page after `parent` that agrees longest with `tokens`.
  Match match(int parent, std::uint64_t salt, std::span<const Token> tokens) const;

  // Frees every idle page.
  void drop_idle();

  // Throws unless each page is in exactly one state, and is held as often as `holders[page]` says.
  void check(std::span<const int> holders) const;

 private:
  struct Links {
    int previous = kNone;
    int next = kNone;
  };
  struct List {
    int first = kNone;
    int last = kNone;
  };
  struct Page {
    int holders = 0;
    int size = 0;  // 0 when not in the trie
    int parent = kNone;
    List children;
    Links sibling;
    Links idle;
    std::uint64_t salt = 0;
    std::array<Token, kPageTokens> tokens{};
  };

  void append(List& list, Links Page::*links, int page);
  void remove(List& list, Links Page::*links, int page);
  List& children_of(int parent) { return parent == kNone ? first_pages_ : pages_[parent].children; }
  void evict_oldest();

  int capacity_;
  int idle_limit_;
  int held_ = 0;
  int idle_count_ = 0;
  std::vector<Page> pages_;  // only those ever used
  std::vector<int> free_;
  List first_pages_;
  List idle_;  // oldest first
};

}  // namespace brinco
