#include "base/strings.h"

namespace brinco {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::size_t valid_utf8_size(std::string_view bytes) {
  for (std::size_t at = 0, size = 0; at < bytes.size(); at += size) {
    size = character_size(bytes[at]);
    if (size == 0 || size > bytes.size() - at) return at;
    for (std::size_t i = 1; i < size; ++i) {
      if (!may_follow(bytes.substr(at, i), bytes[at + i])) return at;
    }
  }
  return bytes.size();
}

}  // namespace brinco
