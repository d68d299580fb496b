// UTF-8 and character properties, as `tokenizers` sees them. Text must be valid UTF-8 unless a function checks it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace brinco::text {

struct Character {
  char32_t code;
  std::size_t size;  // in bytes
};

Character first_character(std::string_view text);
Character last_character(std::string_view text);
std::size_t first_grapheme_size(std::string_view text);  // in bytes
void append_utf8(char32_t code, std::string& out);

bool is_whitespace(char32_t code);
bool is_word_character(char32_t code);

// Return the offset after, or before, the run of whitespace at `at`. skip_whitespace_back stops at `floor`.
std::size_t skip_whitespace(std::string_view text, std::size_t at);
std::size_t skip_whitespace_back(std::string_view text, std::size_t at, std::size_t floor);

// Replaces each character that PCRE2 may be too old to know by an older one of the same category and length. Returns
// nothing if the text has no such character.
std::optional<std::string> with_stand_ins(std::string_view text);

// Character by character, without regard to language or context.
std::string to_lowercase(std::string_view text);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };
std::string normalize(std::string_view text, NormalForm form);

// Makes text safe for a one-line message: escapes control characters and invalid bytes, and truncates it.
std::string escaped(std::string_view text);

}  // namespace brinco::text
