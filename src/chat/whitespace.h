#pragma once

#include <algorithm>
#include <string_view>

namespace brinco::chat {

inline constexpr std::string_view kWhitespace = " \t\r\n";

// The number of whitespace bytes at the start of `text`.
inline std::size_t leading_space(std::string_view text) {
  return std::min(text.find_first_not_of(kWhitespace), text.size());
}

inline std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
}

}  // namespace brinco::chat
