// Generates random values from a grammar.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "schema/duplicate_filter.h"
#include "support/random.h"

namespace brinco::testing {

// With uniform sampling, strings would rarely end and escapes would be rare.
inline constexpr std::string_view kBoostedJsonBytes = "\"\"\"]},\\udD09";

// Returns a complete value, or nothing if it grew past `max_bytes`. Throws std::logic_error if no byte is legal.
// `likely_texts` are often written whole, where they are legal.
inline std::optional<std::string> generate_random_value(schema::Matcher& matcher, Random& random, std::size_t max_bytes,
                                                        const std::vector<std::string>& likely_texts = {}) {
  schema::DuplicateFilter filter(matcher);
  schema::DuplicateFilter::Cursor cursor;
  std::string text;
  std::vector<char> legal;
  std::vector<char> boosted;
  for (schema::State state = matcher.start(); text.size() < max_bytes;) {
    if (matcher.needs_compaction()) matcher.compact({&state, 1});
    if (matcher.ended(state) || (matcher.complete(state) && random.chance(0.2))) return text;
    const auto is_legal = [&](char byte) {
      if (matcher.step(state, static_cast<unsigned char>(byte)) == schema::kDead) return false;
      if (!filter.needed()) return true;
      schema::DuplicateFilter::Cursor copy = cursor;
      return filter.step(copy, state, {&byte, 1}) != schema::kDead;
    };
    if (!likely_texts.empty() && random.chance(0.5)) {
      const std::string likely = random.one_of(likely_texts);
      schema::DuplicateFilter::Cursor copy = cursor;
      if (filter.step(copy, state, likely) == schema::kDead) continue;
      text += likely;
      state = filter.step(cursor, state, likely);
      continue;
    }
    legal.clear();
    boosted.clear();
    for (const char byte : kBoostedJsonBytes) {
      if (is_legal(byte)) boosted.push_back(byte);
    }
    for (int byte = 0; byte < 0x100; ++byte) {
      if (is_legal(static_cast<char>(byte))) legal.push_back(static_cast<char>(byte));
    }
    if (legal.empty()) throw std::logic_error("a dead end after " + text);
    text += random.one_of(!boosted.empty() && random.chance(0.4) ? boosted : legal);
    state = filter.step(cursor, state, {&text.back(), 1});
  }
  return std::nullopt;
}

}  // namespace brinco::testing
