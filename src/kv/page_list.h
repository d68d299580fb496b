// Doubly linked lists of page numbers, whose links lie in the pages' records.
#pragma once

#include <vector>

namespace brinco {

inline constexpr int kNoPage = -1;

struct PageLinks {
  int previous = kNoPage;
  int next = kNoPage;
};

struct PageList {
  int first = kNoPage;
  int last = kNoPage;
  int size = 0;

  template <typename Page>
  void append(std::vector<Page>& pages, PageLinks Page::*links, int page) {
    pages[page].*links = {last, kNoPage};
    (last == kNoPage ? first : (pages[last].*links).next) = page;
    last = page;
    ++size;
  }

  template <typename Page>
  void remove(std::vector<Page>& pages, PageLinks Page::*links, int page) {
    const auto [previous, next] = pages[page].*links;
    (previous == kNoPage ? first : (pages[previous].*links).next) = next;
    (next == kNoPage ? last : (pages[next].*links).previous) = previous;
    --size;
  }
};

}  // namespace brinco
