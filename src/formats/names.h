// Names that come from files and servers, which are trusted neither as paths nor as text for a terminal.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace brinco {

// What a clone holds in place of a large file until it is fetched.
inline constexpr char kLfsPointerStart[] = "version https://git-lfs";
inline constexpr char kLfsPointerAdvice[] =
    "this is a Git LFS pointer, not the weights; run `git lfs pull` in its folder";

// True if `name` can only mean an entry of the folder that it is joined to.
inline bool is_plain_file_name(std::string_view name) {
  const auto unsafe = [](unsigned char c) { return c < 0x20 || c == 0x7f || c == '/' || c == '\\'; };
  return !name.empty() && name.size() <= 255 && name != "." && name != ".." &&
         std::none_of(name.begin(), name.end(), unsafe);
}

// The same for a path of such names with "/" between them.
inline bool is_plain_path(std::string_view path) {
  for (std::size_t slash = 0; (slash = path.find('/')) != std::string_view::npos; path.remove_prefix(slash + 1)) {
    if (!is_plain_file_name(path.substr(0, slash))) return false;
  }
  return is_plain_file_name(path);
}

// True if `text` spells a hash of `digits` lower-case hexadecimal digits.
inline bool is_hash(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Without a byte order mark or the white space at either end.
inline std::string_view trimmed(std::string_view text) {
  constexpr char kSpace[] = " \t\r\n";
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// Fit for a one-line message: short, and with no control characters.
inline std::string excerpt(std::string_view text) {
  constexpr std::size_t kMost = 200;
  std::string shown(text.substr(0, kMost));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  return text.size() > kMost ? shown + "..." : shown;
}

}  // namespace brinco
