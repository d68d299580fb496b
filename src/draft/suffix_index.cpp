#include "draft/suffix_index.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"

namespace brinco {
namespace {

constexpr int kPlacesPerChain = 12;

// Agreement before a differing token counts for this much, if there is enough of it to be more than chance.
constexpr float kCreditAcrossEdit = 0.3F;
constexpr int kLeastAcrossEdit = 4;
constexpr int kMostAcrossEdit = 24;

}  // namespace

SuffixIndex::SuffixIndex(int capacity)
    : buckets_(std::bit_ceil(static_cast<std::size_t>(std::clamp(capacity, 256, 1 << 16)))),
      newest_(buckets_ * kOrders.size()) {
  text_.reserve(capacity);
  older_.reserve(capacity);
}

void SuffixIndex::clear() {
  text_.clear();
  older_.clear();
  std::fill(newest_.begin(), newest_.end(), 0);
}

std::size_t SuffixIndex::bucket(int order_number, std::span<const Token> before) const {
  std::uint64_t hash = 0;
  for (const Token token : before.last(kOrders[order_number])) hash = mix(hash, token);
  return order_number * buckets_ + (hash & (buckets_ - 1));
}

// A place is filed under the tokens before it, so every place found has a continuation.
void SuffixIndex::append(std::span<const Token> tokens) {
  for (const Token token : tokens) {
    const auto place = static_cast<int>(text_.size());
    older_.emplace_back();
    for (int n = 0; n < std::ssize(kOrders) && token != kBreak; ++n) {
      if (place < kOrders[n]) continue;
      int& newest = newest_[bucket(n, text_)];
      older_[place][n] = newest;
      newest = place;
    }
    text_.push_back(token);
  }
}

int SuffixIndex::agreement(std::span<const Token> context, int end) const {
  const int most = std::min({static_cast<int>(context.size()), end, kLongestMatch});
  int length = 0;
  while (length < most && context[context.size() - 1 - length] == text_[end - 1 - length]) ++length;
  return length;
}

void SuffixIndex::find(std::span<const Token> context, std::vector<Match>& matches) const {
  const auto walk = [&](int n, std::span<const Token> key, const auto& visit) {
    if (std::ssize(key) < kOrders[n]) return;
    int place = newest_[bucket(n, key)];
    for (int seen = 0; place > 0 && seen < kPlacesPerChain; ++seen, place = older_[place][n]) visit(place);
  };
  const auto add = [&](int place, int exact) {
    int across = 0;
    if (exact < std::ssize(context) && exact < place && text_[place - exact - 1] != kBreak) {
      across = std::min(agreement(context.first(context.size() - exact - 1), place - exact - 1), kMostAcrossEdit);
    }
    const float length = static_cast<float>(exact) + (across >= kLeastAcrossEdit ? kCreditAcrossEdit * across : 0);
    if (length > 0) matches.push_back({std::span(text_).subspan(place), length});
  };

  for (int n = 0; n < std::ssize(kOrders); ++n) {
    walk(n, context, [&](int place) {
      const int exact = agreement(context, place);
      if (exact >= kOrders[n] && (n == 0 || exact < kOrders[n - 1])) add(place, exact);
    });
  }
  // The last token may have replaced one in a text that is being copied.
  if (context.empty()) return;
  walk(0, context.first(context.size() - 1), [&](int place) {
    if (place + 1 < std::ssize(text_) && text_[place] != context.back() && text_[place + 1] != kBreak)
      add(place + 1, 0);
  });
}

}  // namespace brinco
