#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "brinco/token.h"
#include "text/tokenizer/flat_table.h"
#include "text/tokenizer/unicode.h"

namespace brinco::text {

// Eight times the largest vocabularies in use, and small enough that a wrong id cannot exhaust memory.
inline constexpr Token kMaxTokenId = (1 << 21) - 1;

// Applies to pieces with scores. It bounds the work at each position of the text.
inline constexpr std::size_t kMaxPieceBytes = 1024;

// Spellings and their ids, one to one. Ids may have gaps.
class PieceTable {
 public:
  // `piece` must be valid UTF-8. Throws if it or the id is taken, or the id is out of range.
  void add(std::string_view piece, Token id) {
    if (id < 0 || id > kMaxTokenId) fail("id ", id, " is not from 0 to ", kMaxTokenId);
    if (has(id)) fail("id ", id, " already belongs to \"", escaped(this->piece(id)), '"');
    if (const std::optional<Token> other = find(piece)) fail('"', escaped(piece), "\" already has id ", *other);
    if (text_.size() + piece.size() >= kAbsent) fail("the vocabulary is larger than 4 GiB");
    if (id >= id_limit()) places_.resize(id + 1);
    places_[id] = {static_cast<std::uint32_t>(text_.size()), static_cast<std::uint32_t>(piece.size())};
    text_ += piece;
    ids_.insert(hash(piece), id);
  }

  std::optional<Token> find(std::string_view piece) const {
    const Token* id = ids_.find(hash(piece), [&](Token candidate) { return this->piece(candidate) == piece; });
    return id != nullptr ? std::optional(*id) : std::nullopt;
  }

  std::string_view piece(Token id) const {
    return has(id) ? std::string_view(text_).substr(places_[id].begin, places_[id].size) : std::string_view();
  }

  bool has(Token id) const { return id >= 0 && id < id_limit() && places_[id].begin != kAbsent; }
  int count() const { return static_cast<int>(ids_.size()); }
  Token id_limit() const { return static_cast<Token>(places_.size()); }

 private:
  static constexpr std::uint32_t kAbsent = UINT32_MAX;

  struct Place {
    std::uint32_t begin = kAbsent;
    std::uint32_t size = 0;
  };

  static std::uint64_t hash(std::string_view piece) { return std::hash<std::string_view>()(piece) >> 1; }

  std::string text_;           // all spellings, end to end
  std::vector<Place> places_;  // by id
  FlatTable<Token> ids_;
};

// The byte-fallback pieces <0x00> to <0xFF>, which encode characters that have no piece of their own.
class ByteTokens {
 public:
  ByteTokens() = default;  // has no byte tokens

  explicit ByteTokens(const PieceTable& pieces) {
    constexpr std::string_view kHex = "0123456789ABCDEF";
    for (int byte = 0; byte < 256; ++byte) {
      ids_[byte] = pieces.find(std::string{'<', '0', 'x', kHex[byte >> 4], kHex[byte & 15], '>'});
    }
  }

  // Appends a token for each byte, or returns false and appends nothing.
  bool append(std::string_view bytes, std::vector<Token>& out) const {
    const std::size_t first = out.size();
    for (const unsigned char byte : bytes) {
      const std::optional<Token> id = ids_[byte];
      if (!id) {
        out.resize(first);
        return false;
      }
      out.push_back(*id);
    }
    return true;
  }

 private:
  std::array<std::optional<Token>, 256> ids_;
};

// The algorithm that turns one word into tokens of its vocabulary. Thread-safe.
class WordModel {
 public:
  virtual ~WordModel() = default;

  virtual const PieceTable& pieces() const = 0;
  virtual void encode(std::string_view word, std::vector<Token>& out) const = 0;
};

}  // namespace brinco::text
