// The escapes of JSON strings.
#pragma once

#include <string_view>

namespace brinco::schema {

// The letters that may follow a backslash, other than u, and the characters that they stand for.
inline constexpr std::string_view kEscapes = "\"\\bfnrt/";
inline constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t/";

// Returns -1 if the byte is not a hexadecimal digit.
constexpr int hex_value(unsigned char byte) {
  if (byte >= '0' && byte <= '9') return byte - '0';
  const int letter = (byte | 0x20) - 'a';
  return letter >= 0 && letter < 6 ? letter + 10 : -1;
}

}  // namespace brinco::schema
