// Checks for untrusted names from files and servers, before they are used in a path or printed to a terminal.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace brinco {

// A Git clone holds a small pointer file in place of each large file until that is fetched.
inline constexpr char kLfsPointerStart[] = "version https://git-lfs";
inline constexpr char kLfsPointerAdvice[] =
    "this is a Git LFS pointer, not the weights; run `git lfs pull` in its folder";

// Whether `name` is a single file name, which cannot refer to anything outside the folder that it is joined to.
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

// Removes a byte order mark, and white space at both ends.
inline std::string_view trimmed(std::string_view text) {
  constexpr char kSpace[] = " \t\r\n";
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// Shortens text and replaces its control characters, for use in a one-line message.
inline std::string excerpt(std::string_view text) {
  constexpr std::size_t kMaxLength = 200;
  std::string shown(text.substr(0, kMaxLength));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  return text.size() > kMaxLength ? shown + "..." : shown;
}

}  // namespace brinco
