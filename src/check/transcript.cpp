#include "check/transcript.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"

namespace brinco::check {
namespace {

std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }

void compare_rows(std::span<const float> expected, std::span<const float> actual, Difference& difference) {
  for (Token token = 0; token < std::ssize(expected); ++token) {
    if (bits_of(expected[token]) == bits_of(actual[token])) continue;
    if (difference.logits++ > 0) continue;
    difference.token = token;
    difference.expected = expected[token];
    difference.actual = actual[token];
  }
}

}  // namespace

std::optional<Difference> first_difference(const Transcript& expected, const Transcript& actual, int length) {
  const auto actual_length = static_cast<int>(actual.tokens.size());
  for (int position = 0; position < std::max(length, actual_length); ++position) {
    Difference difference{.position = position};
    difference.expected_pick = position < length ? expected.tokens[position] : Difference::kNoToken;
    difference.actual_pick = position < actual_length ? actual.tokens[position] : Difference::kNoToken;
    if (position < std::min(length, actual_length)) {
      compare_rows(expected.rows[position], actual.rows[position], difference);
    }
    if (difference.logits > 0 || difference.expected_pick != difference.actual_pick) return difference;
  }
  return std::nullopt;
}

std::uint64_t fold(std::uint64_t digest, std::span<const Token> tokens) {
  for (const Token token : tokens) digest = mix(digest, token);
  return mix(digest, tokens.size());
}

std::uint64_t fold(std::uint64_t digest, const Transcript& transcript) {
  for (const std::vector<float>& row : transcript.rows) {
    for (const float logit : row) digest = mix(digest, bits_of(logit));
  }
  return fold(digest, transcript.tokens);
}

}  // namespace brinco::check
