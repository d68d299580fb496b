#include "chat/lenient_json.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "chat/whitespace.h"

namespace brinco::chat {
namespace {

void append_escaped(char c, std::string& out) {
  constexpr std::string_view kPlain = "\"\\\n\r\t", kLetters = "\"\\nrt", kDigits = "0123456789abcdef";
  const auto byte = static_cast<unsigned char>(c);
  if (byte >= ' ' && c != '"' && c != '\\') {
    out += c;
  } else if (const std::size_t at = kPlain.find(c); at != std::string_view::npos) {
    out += {'\\', kLetters[at]};
  } else {
    out += {'\\', 'u', '0', '0', kDigits[byte / 16], kDigits[byte % 16]};
  }
}

bool is_word_byte(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-' || c == '+' || c == '.';
}

// Each read_ function returns false if it needs more text.
class LenientReader {
 public:
  explicit LenientReader(std::string_view text) : text_(text), rest_(text) {}

  LenientValue read() && {
    while (!rest_.empty() && value_.state == State::kUnfinished && read_part()) {
      if (value_.closing.empty() && value_.state == State::kUnfinished) value_.state = State::kWhole;
    }
    std::ranges::reverse(value_.closing);
    value_.size = text_.size() - rest_.size();
    return std::move(value_);
  }

 private:
  using State = LenientValue::State;

  bool read_part() {
    const char c = rest_.front();
    std::string& closing = value_.closing;
    if (c == '"' || c == '\'') return read_string();
    if (c == '{' || c == '[') {
      closing += c == '{' ? '}' : ']';
      return copy(1);
    }
    if (!closing.empty()) {
      if (c == closing.back()) {
        closing.pop_back();
        return copy(1);
      }
      if (c == ',') return read_comma();
      if (c == ':' || leading_space(rest_) > 0) return copy(std::max<std::size_t>(leading_space(rest_), 1));
      if (is_word_byte(c)) return read_word();
    }
    value_.state = State::kBroken;
    return true;
  }

  bool copy(std::size_t size) {
    value_.json += rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }

  // The first byte after `size` bytes and any whitespace, or 0 if it has not come yet.
  char next_after(std::size_t size) const {
    const std::size_t at = rest_.find_first_not_of(kWhitespace, size);
    return at == std::string_view::npos ? '\0' : rest_[at];
  }

  bool read_comma() {
    const char next = next_after(1);
    if (next == '\0') return false;
    const bool follows_value = !without_trailing_space(value_.json).ends_with('{');
    if (!follows_value || (next != '}' && next != ']')) return copy(1);
    rest_.remove_prefix(1);
    return true;
  }

  bool read_word() {
    const auto size = static_cast<std::size_t>(std::ranges::find_if_not(rest_, is_word_byte) - rest_.begin());
    const char next = next_after(size);
    if (next == '\0') return false;
    std::string word(rest_.substr(0, size));
    rest_.remove_prefix(size);
    if (next == ':') word = '"' + word + '"';
    if (word == "True") word = "true";
    if (word == "False") word = "false";
    if (word == "None") word = "null";
    value_.json += word;
    return true;
  }

  bool read_string() {
    const char quote = rest_.front();
    rest_.remove_prefix(1);
    value_.json += '"';
    value_.closing += '"';
    while (!rest_.empty() && rest_.front() != quote) {
      if (rest_.front() == '\\') {
        if (!read_escape()) return false;
      } else {
        append_escaped(rest_.front(), value_.json);
        rest_.remove_prefix(1);
      }
    }
    if (rest_.empty()) return false;
    rest_.remove_prefix(1);
    value_.json += '"';
    value_.closing.pop_back();
    return true;
  }

  bool read_escape() {
    constexpr std::size_t kUnicodeEscapeSize = 6;
    if (rest_.size() < 2) return false;
    if (std::string_view("\"\\/bfnrt").find(rest_[1]) != std::string_view::npos) return copy(2);
    if (rest_[1] == 'u' && rest_.substr(2, 4).find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos) {
      return rest_.size() >= kUnicodeEscapeSize && copy(kUnicodeEscapeSize);
    }
    rest_.remove_prefix(1);
    if (rest_.front() == '\'') return copy(1);
    value_.json += "\\\\";  // As in a regular expression or a Windows path, the backslash itself was meant.
    return true;
  }

  std::string_view text_;
  std::string_view rest_;
  LenientValue value_;  // until the end, its `closing` has the innermost last
};

}  // namespace

LenientValue read_lenient_json(std::string_view text) { return LenientReader(text).read(); }

std::string json_escaped(std::string_view text) {
  std::string out;
  for (const char c : text) append_escaped(c, out);
  return out;
}

}  // namespace brinco::chat
