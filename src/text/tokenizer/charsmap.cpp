#include "text/tokenizer/charsmap.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/fail.h"
#include "base/strings.h"

namespace brinco::text {
namespace {

std::uint32_t little_endian(std::string_view bytes) {
  std::uint32_t value = 0;
  for (int i = 3; i >= 0; --i) value = value << 8 | static_cast<unsigned char>(bytes[i]);
  return value;
}

// A cell of a double-array trie in the layout of the Darts-clone library: either an edge or a leaf's value.
struct Cell {
  bool is_edge() const { return bits >> 31 == 0; }
  bool is_edge_for(unsigned char byte) const { return is_edge() && (bits & 0xFF) == byte; }
  bool ends_key() const { return (bits & 0x100) != 0; }
  std::uint32_t child_offset() const { return (bits >> 10) << ((bits & 0x200) != 0 ? 8 : 0); }
  std::uint32_t value() const { return bits & 0x7FFFFFFF; }

  std::uint32_t bits;
};

// A charsmap holds the trie's size in bytes, the trie, and then the replacement strings, each ended by a zero byte.
class Charsmap {
 public:
  explicit Charsmap(std::string_view bytes) {
    const std::size_t size = bytes.size() < 4 ? 0 : little_endian(bytes);
    if (size == 0 || size % 4 != 0 || size > bytes.size() - 4) refuse("its size is wrong");
    for (std::size_t at = 4; at <= size; at += 4) cells_.push_back({little_endian(bytes.substr(at))});
    replacements_ = bytes.substr(4 + size);
    if (!is_utf8(replacements_)) refuse("a replacement is not valid UTF-8");
    for (std::size_t at = 0; at < cells_.size(); ++at) {
      if (cells_[at].is_edge() && cells_[at].ends_key()) check_leaf(at ^ cells_[at].child_offset());
    }
  }

  // This follows `tokenizers`, not SentencePiece, which takes the longest match. A short grapheme is replaced as a
  // whole by the replacement of the shortest key that it starts with. Otherwise its characters are looked up one by
  // one.
  Fragment apply(const Fragment& fragment) const {
    constexpr std::size_t kMaxGraphemeBytes = 5;
    Fragment out;
    const auto append = [&](std::string_view part) {
      if (out.text.empty() && fragment.at_start()) out.start_bytes = part.size();
      out.text += part;
    };
    for (std::string_view text = fragment.text; !text.empty();) {
      std::string_view grapheme = text.substr(0, first_grapheme_size(text));
      text.remove_prefix(grapheme.size());
      if (const auto whole = grapheme.size() <= kMaxGraphemeBytes ? find(grapheme) : std::nullopt) {
        append(*whole);
        continue;
      }
      while (!grapheme.empty()) {
        const std::string_view character = grapheme.substr(0, first_character(grapheme).size);
        grapheme.remove_prefix(character.size());
        append(find(character).value_or(character));
      }
    }
    return out;
  }

 private:
  [[noreturn]] static void refuse(const std::string& reason) { fail("the precompiled charsmap is damaged: ", reason); }

  void check_leaf(std::size_t at) const {
    if (at >= cells_.size()) refuse("a key ends outside the trie");
    const std::size_t begin = cells_[at].value();
    if (begin >= replacements_.size() || continues_character(replacements_[begin])) refuse("a key has no replacement");
    if (std::string_view(replacements_).substr(begin, kMaxContentBytes + 1).find('\0') == std::string_view::npos) {
      refuse(cat("a replacement does not end within ", kMaxContentBytes, " bytes"));
    }
  }

  // The replacement for the shortest key that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const {
    std::size_t at = cells_[0].child_offset();
    for (const unsigned char byte : text) {
      at ^= byte;
      if (byte == 0 || at >= cells_.size() || !cells_[at].is_edge_for(byte)) break;
      const Cell edge = cells_[at];
      at ^= edge.child_offset();
      if (edge.ends_key()) return replacements_.c_str() + cells_[at].value();
    }
    return std::nullopt;
  }

  std::vector<Cell> cells_;
  std::string replacements_;
};

}  // namespace

Normalizer charsmap_normalizer(std::string_view charsmap) {
  return [map = std::make_shared<const Charsmap>(charsmap)](Fragment& fragment) { fragment = map->apply(fragment); };
}

}  // namespace brinco::text
