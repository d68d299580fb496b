#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

namespace brinco::text {
namespace {

std::uint64_t pack(std::uint32_t high, std::uint32_t low) { return std::uint64_t{high} << 32 | low; }

Token require(const PieceTable& pieces, std::string_view piece) {
  const std::optional<Token> id = pieces.find(piece);
  if (!id) fail('"', escaped(piece), "\" is not in the tokenizer's vocabulary");
  return *id;
}

}  // namespace

Bpe::Bpe(PieceTable pieces, BpeOptions options) : pieces_(std::move(pieces)), options_(std::move(options)) {
  for (char32_t code = 0; code < low_characters_.size(); ++code) {
    std::string character;
    append_utf8(code, character);
    low_characters_[code] = pieces_.find(character);
  }
  if (options_.byte_fallback) byte_tokens_ = ByteTokens(pieces_);
}

void Bpe::add_merge(std::string_view left, std::string_view right) {
  const Token left_id = require(pieces_, left);
  const Token right_id = require(pieces_, right);
  const Merge merge{next_rank_++, require(pieces_, std::string(left).append(right))};
  if (Merge* repeated = merges_.find(pack(left_id, right_id))) {
    *repeated = merge;
  } else {
    merges_.insert(pack(left_id, right_id), merge);
  }
}

void Bpe::add_merge(std::string_view line) {
  if (line.starts_with("#version")) return;
  if (std::count(line.begin(), line.end(), ' ') != 1) fail("expected two tokens with one space between them");
  const std::size_t space = line.find(' ');
  add_merge(line.substr(0, space), line.substr(space + 1));
}

void Bpe::merge_by_rank(const std::vector<std::uint32_t>& ranks) {
  for (Token id = 0; id < pieces_.id_limit(); ++id) ranked_.push_back({ranks[id], id});
}

void Bpe::encode(std::string_view word, std::vector<Token>& out) const {
  if (const std::optional<Token> whole = options_.ignore_merges ? pieces_.find(word) : std::nullopt) {
    out.push_back(*whole);
    return;
  }
  const std::size_t first = out.size();
  append_characters(word, out);
  if (out.size() > first + 1) merge_tail(out, first);
}

void Bpe::append_characters(std::string_view word, std::vector<Token>& out) const {
  // As in `tokenizers`, an unknown token is held back until the next known character, so byte tokens can come first.
  const std::string* pending_unknown = nullptr;
  const auto flush = [&] {
    if (pending_unknown != nullptr) out.push_back(require(pieces_, *std::exchange(pending_unknown, nullptr)));
  };
  while (!word.empty()) {
    const auto [code, size] = first_character(word);
    const std::string_view character = word.substr(0, size);
    word.remove_prefix(size);
    if (const auto id = code < low_characters_.size() ? low_characters_[code] : pieces_.find(character)) {
      flush();
      out.push_back(*id);
    } else if (!byte_tokens_.append(character, out) && options_.unknown_piece) {
      if (!options_.fuse_unknown) flush();
      pending_unknown = &*options_.unknown_piece;
    }
  }
  flush();
}

const Bpe::Merge* Bpe::find_merge(Token left, Token right, std::string& scratch) const {
  if (ranked_.empty()) return merges_.find(pack(left, right));
  if (ranked_[left].rank == kUnranked || ranked_[right].rank == kUnranked) return nullptr;
  const std::optional<Token> join = pieces_.find(scratch.assign(pieces_.piece(left)).append(pieces_.piece(right)));
  return join && ranked_[*join].rank != kUnranked ? &ranked_[*join] : nullptr;
}

// Merges tokens[first...] in place. They form a linked list, and a heap holds its pairs by rank, then by position.
void Bpe::merge_tail(std::vector<Token>& tokens, std::size_t first) const {
  constexpr Token kMergedAway = -1;
  struct Link {
    std::uint32_t previous, next;
    const Merge* merge;  // of this token with the next
  };
  if (tokens.size() - first >= UINT32_MAX) fail("a word of ", tokens.size() - first, " characters is too long");
  Token* const word = &tokens[first];
  const auto size = static_cast<std::uint32_t>(tokens.size() - first);
  std::vector<Link> links(size);
  std::vector<std::uint64_t> storage;
  storage.reserve(size);
  std::priority_queue heap(std::greater<>(), std::move(storage));
  std::string scratch;

  const auto update = [&](std::uint32_t at) {
    Link& link = links[at];
    link.merge = link.next < size ? find_merge(word[at], word[link.next], scratch) : nullptr;
    if (link.merge != nullptr) heap.push(pack(link.merge->rank, at));
  };
  for (std::uint32_t at = 0; at < size; ++at) {
    links[at] = {at - 1, at + 1, nullptr};
    update(at);
  }
  while (!heap.empty()) {
    const std::uint64_t top = heap.top();
    heap.pop();
    const auto at = static_cast<std::uint32_t>(top);
    Link& link = links[at];
    if (link.merge == nullptr || link.merge->rank != top >> 32) continue;  // a stale heap entry
    word[at] = link.merge->result;
    word[link.next] = kMergedAway;
    links[link.next].merge = nullptr;
    link.next = links[link.next].next;
    if (link.next < size) links[link.next].previous = at;
    update(at);
    if (at > 0) update(link.previous);
  }
  tokens.resize(std::remove(word, word + size, kMergedAway) - tokens.data());
}

}  // namespace brinco::text
