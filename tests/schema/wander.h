// Writing at random within a grammar.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "schema/matcher.h"
#include "support/random.h"

namespace brinco::testing {

// A whole value, or nothing if it grew past `most_bytes`. Throws std::logic_error at a dead end.
inline std::optional<std::string> wander(schema::Matcher& matcher, Random& random, std::size_t most_bytes) {
  // Left to chance, strings would hardly ever end, and all escapes would be rare.
  constexpr std::string_view kFavourites = "\"\"\"]},\\udD09";
  std::string text;
  std::vector<char> legal;
  std::vector<char> favourites;
  for (schema::State state = matcher.start(); text.size() < most_bytes;) {
    if (matcher.crowded()) matcher.keep_only({&state, 1});
    if (matcher.ended(state) || (matcher.complete(state) && random.chance(0.2))) return text;
    const auto takes = [&](char byte) {
      return matcher.step(state, static_cast<unsigned char>(byte)) != schema::kDead;
    };
    legal.clear();
    favourites.clear();
    for (const char byte : kFavourites) {
      if (takes(byte)) favourites.push_back(byte);
    }
    for (int byte = 0; byte < 0x100; ++byte) {
      if (takes(static_cast<char>(byte))) legal.push_back(static_cast<char>(byte));
    }
    if (legal.empty()) throw std::logic_error("a dead end after " + text);
    text += random.one_of(!favourites.empty() && random.chance(0.4) ? favourites : legal);
    state = matcher.step(state, static_cast<unsigned char>(text.back()));
  }
  return std::nullopt;
}

}  // namespace brinco::testing
