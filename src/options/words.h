// The words that stand for enumerated values, in JSON and on the command line alike.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "brinco/request.h"

namespace brinco::options {

// In the order of the enumerators.
inline constexpr std::array<std::string_view, 2> kAcceptWords{"coupled", "rejection"};
inline constexpr std::array<std::string_view, 3> kToolModeWords{"auto", "none", "required"};

template <typename Enum, std::size_t Size>
std::optional<Enum> from_word(const std::array<std::string_view, Size>& words, std::string_view word) {
  for (std::size_t i = 0; i < Size; ++i) {
    if (words[i] == word) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

}  // namespace brinco::options
