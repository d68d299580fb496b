#include "chat/lenient_json.h"

#include <algorithm>
#include <cctype>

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

}  // namespace

bool LenientReader::read_json_part() {
  if (value_.quote != '\0') return read_character();
  const char c = rest().front();
  std::string& closing = value_.closing;
  if (c == '"' || c == '\'') {
    value_.quote = c;
    closing += '"';
    return replace(1, "\"");
  }
  if (c == '{' || c == '[') {
    closing += c == '{' ? '}' : ']';
    return copy(1);
  }
  if (closing.empty()) return refuse();
  if (c == closing.back()) {
    closing.pop_back();
    return copy(1);
  }
  if (c == ',') return read_comma();
  if (c == ':' || leading_space(rest()) > 0) return copy(std::max<std::size_t>(leading_space(rest()), 1));
  return is_word_byte(c) ? read_word() : refuse();
}

char LenientReader::next_after(std::size_t size) const {
  const std::size_t at = rest().find_first_not_of(kWhitespace, size);
  return at == std::string_view::npos ? '\0' : rest()[at];
}

bool LenientReader::before_key() const {
  const std::string_view json = without_trailing_space(value_.json);
  return value_.closing.ends_with('}') && (json.ends_with('{') || json.ends_with(','));
}

bool LenientReader::replace(std::size_t size, std::string_view json) {
  value_.json += json;
  value_.size += size;
  return true;
}

bool LenientReader::refuse() {
  value_.state = LenientValue::State::kBroken;
  return true;
}

bool LenientReader::read_comma() {
  const char next = next_after(1);
  if (next == '\0') return false;
  const bool follows_value = !without_trailing_space(value_.json).ends_with('{');
  const bool is_trailing = follows_value && (next == '}' || next == ']');
  return replace(1, is_trailing ? "" : ",");
}

bool LenientReader::read_word() {
  const std::string_view text = rest();
  const auto size = static_cast<std::size_t>(std::ranges::find_if_not(text, is_word_byte) - text.begin());
  const char next = next_after(size);
  if (next == '\0') return false;
  std::string word(text.substr(0, size));
  if (next == ':') word = '"' + word + '"';
  if (word == "True") word = "true";
  if (word == "False") word = "false";
  if (word == "None") word = "null";
  return replace(size, word);
}

bool LenientReader::read_character() {
  const char c = rest().front();
  if (c == '\\') return read_escape();
  if (c != value_.quote) {
    append_escaped(c, value_.json);
    return replace(1, "");
  }
  value_.quote = '\0';
  value_.closing.pop_back();
  return replace(1, "\"");
}

bool LenientReader::read_escape() {
  constexpr std::size_t kUnicodeEscapeSize = 6;
  const std::string_view text = rest();
  if (text.size() < 2) return false;
  if (std::string_view("\"\\/bfnrt").find(text[1]) != std::string_view::npos) return copy(2);
  if (text[1] == 'u' && text.substr(2, 4).find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos) {
    return text.size() >= kUnicodeEscapeSize && copy(kUnicodeEscapeSize);
  }
  if (text[1] == '\'') return replace(2, "'");
  return replace(1, "\\\\");  // As in a regular expression or a Windows path, the backslash itself was meant.
}

void read_lenient_json(std::string_view text, LenientValue& value) {
  LenientReader reader(text, value);
  reader.read([&] { return reader.read_json_part(); });
}

LenientValue read_lenient_json(std::string_view text) {
  LenientValue value;
  read_lenient_json(text, value);
  return value;
}

std::string json_escaped(std::string_view text) {
  std::string out;
  for (const char c : text) append_escaped(c, out);
  return out;
}

}  // namespace brinco::chat
