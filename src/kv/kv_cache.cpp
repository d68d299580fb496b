#include "kv/kv_cache.h"

#include <algorithm>

#include "base/hash.h"
#include "batch/token_tree.h"

namespace brinco {
namespace {

int pages_of(std::span<const Token> source) { return ceil_div(static_cast<int>(source.size()), kPageTokens); }

// The salt separates tenants, and sources that begin alike. It includes the source's exact length, and pages are also
// matched by their tokens, so a hash collision between two sources can only cause a cache miss.
std::uint64_t salt_of(std::span<const Token> source, std::uint64_t tenant) {
  std::uint64_t hash = 0;
  for (const Token token : source) hash = mix(hash, token);
  return (hash << 32 | source.size()) ^ tenant;
}

// The last page is padded, since only full pages have pages after them.
std::array<Token, kPageTokens> source_page(std::span<const Token> source, int number) {
  std::array<Token, kPageTokens> tokens{};
  const auto rest = source.subspan(number * kPageTokens);
  std::copy_n(rest.begin(), std::min(rest.size(), tokens.size()), tokens.begin());
  return tokens;
}

}  // namespace

KvSequence::KvSequence(int most_tokens, std::uint64_t tenant) : tenant_(tenant) {
  source_pages_.reserve(ceil_div(most_tokens, kPageTokens));
  tokens_.reserve(most_tokens);
  guesses_.reserve(TokenTree::kCapacity);
  pages_.reserve(ceil_div(most_tokens + TokenTree::kCapacity, kPageTokens));
}

KvCache::KvCache(Backend& backend, const CacheLayout& layout, int pages, int idle_pages)
    : storage_(backend, layout, pages), pool_(pages, idle_pages) {
  copies_.reserve(TokenTree::kCapacity);
}

// The page that precedes the sequence's own page `number` in the trie.
int KvCache::page_before(const KvSequence& sequence, int number) {
  if (number > 0) return sequence.pages_[number - 1];
  return sequence.source_pages_.empty() ? PagePool::kNone : sequence.source_pages_.back();
}

// Returns the source's last page if all its pages are cached, and otherwise PagePool::kNone.
int KvCache::find_source(std::span<const Token> source, std::uint64_t salt) const {
  PagePool::Match match;
  for (int number = 0; number < pages_of(source); ++number) {
    match = pool_.match(match.page, salt, source_page(source, number));
    if (match.tokens < kPageTokens) return PagePool::kNone;
  }
  return match.page;
}

int KvCache::pages_needed(std::span<const Token> source, int rows) {
  return pages_of(source) + ceil_div(rows, kPageTokens);
}

int KvCache::prefill_rows(std::span<const Token> tokens, int reusable, std::span<const Token> source,
                          std::uint64_t tenant) const {
  return static_cast<int>(source.size() + tokens.size()) - cached_prefix(tokens.first(reusable), source, tenant);
}

int KvCache::cached_prefix(std::span<const Token> tokens, std::span<const Token> source, std::uint64_t tenant) const {
  const std::uint64_t salt = salt_of(source, tenant);
  PagePool::Match match{find_source(source, salt)};
  if (!source.empty() && match.page == PagePool::kNone) return 0;
  int length = 0;
  do {
    match = pool_.match(match.page, salt, tokens.subspan(length));
    length += match.tokens;
  } while (match.tokens == kPageTokens);
  return static_cast<int>(source.size()) + length;
}

bool KvCache::open(KvSequence& sequence, std::span<const Token> tokens, std::span<const Token> source) {
  const std::uint64_t salt = salt_of(source, sequence.tenant_);
  const bool cached = find_source(source, salt) != PagePool::kNone;
  if (!cached && pages_of(source) > pool_.available()) return false;
  sequence.salt_ = salt;
  sequence.source_ = source;
  sequence.encoded_ = cached ? static_cast<int>(source.size()) : 0;
  for (int number = 0; number < pages_of(source); ++number) {
    const int page =
        cached ? pool_.match(page_before(sequence, 0), salt, source_page(source, number)).page : pool_.acquire();
    if (cached) pool_.share(page);
    sequence.source_pages_.push_back(page);
  }

  int length = 0;
  PagePool::Match match = pool_.match(page_before(sequence, 0), salt, tokens);
  for (; match.tokens == kPageTokens; match = pool_.match(match.page, salt, tokens.subspan(length))) {
    pool_.share(match.page);
    sequence.pages_.push_back(match.page);
    length += kPageTokens;
  }
  sequence.published_ = length / kPageTokens;
  if (match.tokens > 0 && pool_.available() > 0) {
    // A page that will be written to cannot be shared, so copy it. If the pool returns that very page, it is intact.
    const int page = pool_.acquire();
    sequence.pages_.push_back(page);
    copies_.clear();
    for (int i = 0; i < match.tokens; ++i) copies_.push_back({match.page * kPageTokens + i, page * kPageTokens + i});
    if (page != match.page) storage_.copy_slots(copies_);
    length += match.tokens;
  }
  sequence.tokens_.assign(tokens.begin(), tokens.begin() + length);
  sequence.committed_ = length;
  return true;
}

void KvCache::commit_source(KvSequence& sequence, int rows) {
  sequence.encoded_ += rows;
  if (sequence.unencoded() > 0) return;
  sequence.encoder_state_.reset();
  const std::vector<int>& pages = sequence.source_pages_;
  for (int number = 0; number < std::ssize(pages); ++number) {
    pool_.publish(pages[number], number == 0 ? PagePool::kNone : pages[number - 1], sequence.salt_,
                  source_page(sequence.source_, number));
  }
}

int KvCache::room(const KvSequence& sequence) const {
  const int pages = static_cast<int>(sequence.pages_.size()) + pool_.available();
  return pages * kPageTokens - sequence.size() - sequence.guesses();
}

bool KvCache::reserve(KvSequence& sequence, int rows) {
  if (rows > room(sequence)) return false;
  const int pages = ceil_div(sequence.size() + sequence.guesses() + rows, kPageTokens);
  while (std::ssize(sequence.pages_) < pages) sequence.pages_.push_back(pool_.acquire());
  return true;
}

void KvCache::add_row(const KvSequence& sequence, Token token, int position, Batch::Row row, bool output,
                      Batch& batch) {
  if (batch.segments.empty() || batch.segments.back().pages.data() != sequence.pages_.data()) {
    batch.segments.push_back({batch.size(), 0, sequence.pages_, sequence.source()});
  }
  batch.segments.back().pages = sequence.pages_;  // reserve() may have added some since its first row
  ++batch.segments.back().rows;
  row.segment = static_cast<int>(batch.segments.size()) - 1;
  if (output) batch.outputs.push_back(batch.size());
  batch.tokens.push_back(token);
  batch.positions.push_back(position);
  batch.rows.push_back(row);
}

void KvCache::add_trunk(KvSequence& sequence, std::span<const Token> tokens, int outputs, Batch& batch) {
  const int end = sequence.size() + static_cast<int>(tokens.size());
  for (const Token token : tokens) {
    const int position = sequence.size();
    add_row(sequence, token, position, {.index = position, .direct = position + 1}, end - position <= outputs, batch);
    sequence.tokens_.push_back(token);
  }
}

int KvCache::add_guess(KvSequence& sequence, Token token, int parent, bool output, Batch& batch) {
  auto& guesses = sequence.guesses_;
  const int number = sequence.guesses();
  guesses.push_back({token, parent, parent == kAfterTrunk ? 0 : guesses[parent].depth + 1});
  const int position = sequence.size() + guesses[number].depth;
  Batch::Row row{.index = sequence.size() + number, .direct = position + 1};
  row.first_hop = static_cast<int>(batch.hops.size());
  // A guess whose number equals its depth is in place, and so are all its ancestors.
  for (int at = number; at != kAfterTrunk && guesses[at].depth != at; at = guesses[at].parent) {
    batch.hops.push_back(sequence.size() + at);
    --row.direct;
  }
  std::reverse(batch.hops.begin() + row.first_hop, batch.hops.end());
  add_row(sequence, token, position, row, output, batch);
  return number;
}

void KvCache::commit(KvSequence& sequence, int last) {
  const int base = sequence.size();
  if (last != kAfterTrunk) sequence.tokens_.resize(base + sequence.guesses_[last].depth + 1);
  copies_.clear();
  for (int at = last; at != kAfterTrunk; at = sequence.guesses_[at].parent) {
    const KvSequence::Guess& guess = sequence.guesses_[at];
    sequence.tokens_[base + guess.depth] = guess.token;
    if (guess.depth == at) continue;
    copies_.push_back({slot_in(sequence.pages_, base + at), slot_in(sequence.pages_, base + guess.depth)});
  }
  // A deep guess may move into a shallow one's old slot, so the shallow ones move first.
  std::reverse(copies_.begin(), copies_.end());
  storage_.copy_slots(copies_);
  sequence.committed_ = sequence.size();
  trim(sequence, sequence.size());
  while (sequence.published_ < sequence.size() / kPageTokens) publish_next(sequence);
}

void KvCache::publish_next(KvSequence& sequence) {
  const int number = sequence.published_++;
  const int first = number * kPageTokens;
  pool_.publish(sequence.pages_[number], page_before(sequence, number), sequence.salt_,
                std::span(sequence.tokens_).subspan(first, std::min(kPageTokens, sequence.size() - first)));
}

void KvCache::trim(KvSequence& sequence, int tokens) {
  sequence.tokens_.resize(tokens);
  sequence.guesses_.clear();
  for (; std::ssize(sequence.pages_) > ceil_div(tokens, kPageTokens); sequence.pages_.pop_back()) {
    pool_.release(sequence.pages_.back());
  }
}

void KvCache::close(KvSequence& sequence) {
  trim(sequence, sequence.committed_);
  if (sequence.published_ < std::ssize(sequence.pages_)) publish_next(sequence);
  trim(sequence, 0);
  sequence.committed_ = sequence.published_ = 0;
  for (; !sequence.source_pages_.empty(); sequence.source_pages_.pop_back()) {
    pool_.release(sequence.source_pages_.back());
  }
  sequence.source_ = {};
  sequence.encoded_ = 0;
  sequence.encoder_state_.reset();
}

void KvCache::check(std::span<const KvSequence* const> sequences) const {
  std::vector<int> holders(pool_.capacity());
  for (const KvSequence* sequence : sequences) {
    for (const int page : sequence->source_pages_) ++holders[page];
    for (const int page : sequence->pages_) ++holders[page];
  }
  pool_.check(holders);
}

}  // namespace brinco
