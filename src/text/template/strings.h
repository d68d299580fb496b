// Python's string operations on valid UTF-8.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace brinco::jinja {

// Returns the code point at `at`, and advances `at` past it.
char32_t next_code_point(std::string_view text, std::size_t& at);
void append_code_point(std::string& out, char32_t code);
std::u32string decode(std::string_view text);
std::size_t count_code_points(std::string_view text);

// Appends, or throws if the result would exceed kMaxStringBytes.
void append(std::string& out, std::string_view text);

bool is_space(char32_t code);
bool is_printable(char32_t code);
bool is_decimal(char32_t code);
bool is_ascii(std::string_view text);

// These remove white space, or the given characters.
std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view strip_right(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view strip(std::string_view text, std::optional<std::string_view> characters = {});

// A byte offset or npos, in linear time.
std::size_t find_text(std::string_view text, std::string_view part, std::size_t from = 0);

// A negative `limit` means no limit.
std::vector<std::string_view> split(std::string_view text, std::string_view separator, std::int64_t limit = -1);
std::vector<std::string_view> split_words(std::string_view text, std::int64_t limit);
std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends);
std::string replace(std::string_view text, std::string_view from, std::string_view to, std::int64_t limit = -1);
std::string reverse(std::string_view text);

std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
std::string capitalize(std::string_view text);
std::string escape_html(std::string_view text);

}  // namespace brinco::jinja
