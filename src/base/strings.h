// Helpers for bytes and UTF-8 that need neither Unicode tables nor a locale.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace brinco {

// Changes ASCII letters only.
std::string lower_case(std::string_view text);

inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// Counts the characters whose first byte is in `bytes`, which may begin or end in the middle of a character.
inline std::size_t count_characters(std::string_view bytes) {
  return bytes.size() - std::count_if(bytes.begin(), bytes.end(), continues_character);
}

// The size in bytes of a character whose first byte is `lead`, or 0 if no character starts with that byte.
inline std::size_t character_size(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
}

// Whether `byte` may come next after `begun`, the first bytes of a character. Some lead bytes allow a narrower range
// for the second byte, which rules out overlong forms, surrogates and values past U+10FFFF.
inline bool may_follow(std::string_view begun, unsigned char byte) {
  const auto lead = static_cast<unsigned char>(begun.size() == 1 ? begun[0] : 0);
  const int lowest = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  const int highest = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  return byte >= lowest && byte <= highest;
}

// The length of the longest prefix of `bytes` that consists of complete, valid characters.
std::size_t valid_utf8_size(std::string_view bytes);

inline bool is_utf8(std::string_view bytes) { return valid_utf8_size(bytes) == bytes.size(); }

}  // namespace brinco
