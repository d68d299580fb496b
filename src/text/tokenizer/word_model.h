#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/fail.h"
#include "brinco/request.h"
#include "text/tokenizer/unicode.h"

namespace brinco::text {

// Eight times the largest vocabularies in use, and small enough that a wrong id cannot exhaust memory.
inline constexpr Token kMaxTokenId = (1 << 21) - 1;

// Spellings and their ids, one to one. Ids may have gaps.
class PieceTable {
 public:
  PieceTable() = default;
  PieceTable(PieceTable&&) = default;

  void reserve(std::size_t count) { ids_.reserve(count); }

  // `piece` must be valid UTF-8. Throws if it or the id is taken, or the id is out of range.
  void add(std::string_view piece, Token id) {
    if (id < 0 || id > kMaxTokenId) fail("id ", id, " is not from 0 to ", kMaxTokenId);
    if (has(id)) fail("id ", id, " already belongs to \"", printable(*pieces_[id]), '"');
    const auto [entry, is_new] = ids_.emplace(piece, id);
    if (!is_new) fail('"', printable(piece), "\" already has id ", entry->second);
    if (id >= id_limit()) pieces_.resize(id + 1);
    pieces_[id] = &entry->first;
  }

  std::optional<Token> find(std::string_view piece) const {
    const auto entry = ids_.find(piece);
    return entry == ids_.end() ? std::nullopt : std::optional(entry->second);
  }

  bool has(Token id) const { return id >= 0 && id < id_limit() && pieces_[id] != nullptr; }
  std::string_view piece(Token id) const { return has(id) ? *pieces_[id] : std::string_view(); }
  int count() const { return static_cast<int>(ids_.size()); }
  Token id_limit() const { return static_cast<Token>(pieces_.size()); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, Token, Hash, std::equal_to<>> ids_;
  std::vector<const std::string*> pieces_;  // The keys of ids_, which never move.
};

// The algorithm that turns one word into tokens of its vocabulary. Thread-safe.
class WordModel {
 public:
  virtual ~WordModel() = default;

  virtual const PieceTable& pieces() const = 0;
  virtual void encode(std::string_view word, std::vector<Token>& out) const = 0;
};

}  // namespace brinco::text
