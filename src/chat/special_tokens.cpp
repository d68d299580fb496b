#include "chat/special_tokens.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace brinco::chat {

SpecialSpellings::SpecialSpellings(const Vocabulary& vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.piece(token);
    if (piece.empty() || !vocabulary.bytes(token).empty()) continue;
    spellings_.insert(piece);
    sizes_[static_cast<unsigned char>(piece[0])].insert(piece.size());
  }
}

void SpecialSpellings::break_up(std::string& text, std::string_view separator) const {
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    const auto spelled = [&](std::size_t size) { return spellings_.contains(rest.substr(0, size)); };
    const bool special = std::ranges::any_of(sizes_[static_cast<unsigned char>(rest[0])], spelled);
    const std::size_t size = std::clamp<std::size_t>(character_size(rest[0]), 1, rest.size());
    result += rest.substr(0, size);
    if (special) result += separator;
    rest.remove_prefix(size);
  }
  text = std::move(result);
}

}  // namespace brinco::chat
