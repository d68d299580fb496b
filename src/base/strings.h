// Small jobs on bytes and UTF-8 that need no tables and no locale.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace brinco {

// Of ASCII letters alone.
std::string lower_case(std::string_view text);

inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// The characters that start in `bytes`, which may begin or end inside one.
inline std::size_t count_characters(std::string_view bytes) {
  return bytes.size() - std::count_if(bytes.begin(), bytes.end(), continues_character);
}

// In bytes, of a character that starts with `lead`; 0 if none can.
inline std::size_t character_size(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
}

// Whether `byte` may come next in the unfinished character `begun`. Second bytes are narrower after some leads, which
// rules out overlong forms, surrogates and values past U+10FFFF.
inline bool may_follow(std::string_view begun, unsigned char byte) {
  const auto lead = static_cast<unsigned char>(begun.size() == 1 ? begun[0] : 0);
  const int lowest = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  const int highest = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  return byte >= lowest && byte <= highest;
}

// The length of the longest start of `bytes` that is whole, valid characters.
std::size_t valid_utf8_size(std::string_view bytes);

inline bool is_utf8(std::string_view bytes) { return valid_utf8_size(bytes) == bytes.size(); }

}  // namespace brinco
