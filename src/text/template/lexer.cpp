#include "text/template/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "base/fail.h"
#include "base/strings.h"
#include "text/template/budget.h"
#include "text/template/strings.h"

namespace brinco::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_name_start(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

// Like Jinja, turns every line ending into \n, and drops a final one.
std::string normalize(std::string_view source, int& line) {
  if (source.size() > kMaxSourceBytes) fail("the template is longer than ", kMaxSourceBytes >> 20, " MiB");
  std::string text = replace(replace(source, "\r\n", "\n"), "\r", "\n");
  for (std::size_t start = 0; start < text.size(); ++line) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    if (!is_utf8(std::string_view(text).substr(start, end - start))) fail("not valid UTF-8");
    start = end + 1;
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// Decodes the escape that follows a backslash at the start of `text`, and removes it.
void decode_escape(std::string_view& text, std::string& out) {
  const char letter = text[0];
  if (const std::size_t at = std::string_view("\\'\"abfnrtv\n").find(letter); at != text.npos) {
    if (letter != '\n') out += "\\'\"\a\b\f\n\r\t\v"[at];
    text.remove_prefix(1);
    return;
  }
  if (letter == 'N' || !is_ascii(text.substr(0, 1))) fail("this escape in a string is not supported");
  const bool octal = letter >= '0' && letter <= '7';
  const std::size_t width = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (width == 0) {
    out += '\\';
    return;
  }
  if (!octal) text.remove_prefix(1);
  std::uint32_t code = 0;
  const char* end = text.data() + std::min(width, text.size());
  const std::size_t digits = std::from_chars(text.data(), end, code, octal ? 8 : 16).ptr - text.data();
  if ((!octal && digits < width) || code > 0x10FFFF) fail("a broken \\", letter, " escape in a string");
  if (code >= 0xD800 && code <= 0xDFFF) fail("surrogates in a string are not supported");
  append_code_point(out, code);
  text.remove_prefix(digits);
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(line) { line_ = 1; }

  std::vector<Lexeme> run() && {
    while (at_ < source_.size()) {
      std::size_t open = at_;
      while (open < source_.size() && !(source_[open] == '{' && is_one_of(open + 1, "{%#"))) ++open;
      read_text(open);
      if (open == source_.size()) break;
      const char type = source_[open + 1];
      if (type == '#') {
        read_comment();
      } else if (const std::size_t end = match_tag(open, "raw"); end != source_.npos && source_[end] != '+') {
        read_raw(end);
      } else {
        read_tag(type == '%' ? "%}" : "}}");
      }
    }
    add(Lexeme::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  bool is_one_of(std::size_t at, std::string_view characters) const {
    return at < source_.size() && characters.find(source_[at]) != characters.npos;
  }

  bool is_digit_at(std::size_t at) const { return at < source_.size() && is_digit(source_[at]); }

  std::size_t after_spaces(std::size_t at) const { return source_.size() - strip_left(source_.substr(at)).size(); }

  std::size_t after_opening(std::size_t open) const { return open + 2 + is_one_of(open + 2, "+-"); }

  void move_to(std::size_t at) {
    for (; at_ < at; ++at_) line_ += source_[at_] == '\n';
  }

  void add(Lexeme::Type type, std::string_view text) { lexemes_.push_back({type, std::string(text), line_}); }

  // Reads up to the tag that opens at `open`, less the white space that the tag removes.
  void read_text(std::size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    if (is_one_of(open + 2, "-")) {
      text = strip_right(text);
    } else if (is_one_of(open + 1, "%#") && !is_one_of(open + 2, "+")) {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && strip_left(text.substr(last_line)).empty()) text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Lexeme::kText, text);
    move_to(open);
  }

  bool closes_at(std::size_t at, std::string_view close) const {
    return source_.substr(at + is_one_of(at, close == "}}" ? "-" : "+-")).starts_with(close);
  }

  // Moves past a closing delimiter, whose sign if any is at `at`, and the white space that it removes.
  void close_tag(std::size_t at, bool trims_newline) {
    const char sign = source_[at];
    const std::size_t end = at + 2 + is_one_of(at, "+-");
    const bool skips_newline = trims_newline && sign != '+' && is_one_of(end, "\n");
    move_to(sign == '-' ? after_spaces(end) : end + skips_newline);
  }

  // If the block tag at `open` contains only `word`, returns where its closing delimiter starts. Otherwise npos.
  std::size_t match_tag(std::size_t open, std::string_view word) const {
    const std::size_t start = after_spaces(after_opening(open));
    if (source_[open + 1] != '%' || !source_.substr(start).starts_with(word)) return source_.npos;
    const std::size_t end = after_spaces(start + word.size());
    return closes_at(end, "%}") ? end : source_.npos;
  }

  void read_comment() {
    const std::size_t start = after_opening(at_);
    const std::size_t end = source_.find("#}", start);
    if (end == source_.npos) fail("a comment is not closed");
    close_tag(end - (end > start && is_one_of(end - 1, "+-")), true);
  }

  void read_raw(std::size_t tag_end) {
    close_tag(tag_end, false);
    for (std::size_t open = source_.find("{%", at_); open != source_.npos; open = source_.find("{%", open + 2)) {
      if (const std::size_t end = match_tag(open, "endraw"); end != source_.npos) {
        read_text(open);
        return close_tag(end, true);
      }
    }
    fail("'raw' has no 'endraw'");
  }

  void read_tag(std::string_view close) {
    const int first_line = line_;
    add(Lexeme::kSymbol, source_.substr(at_, 2));
    move_to(after_opening(at_));
    int brackets = 0;  // Inside brackets, }} closes two dicts and not the tag.
    for (move_to(after_spaces(at_)); at_ < source_.size(); move_to(after_spaces(at_))) {
      const char c = source_[at_];
      if (brackets == 0 && closes_at(at_, close)) {
        add(Lexeme::kSymbol, close);
        return close_tag(at_, close == "%}");
      }
      brackets += is_one_of(at_, "([{") - is_one_of(at_, ")]}");
      if (brackets < 0) fail("unexpected '", c, "'");
      if (is_digit(c)) {
        read_number();
      } else if (c == '"' || c == '\'') {
        read_string(c);
      } else if (is_name_start(c)) {
        read_name();
      } else {
        read_symbol();
      }
    }
    line_ = first_line;
    fail("a tag is not closed");
  }

  void take(Lexeme::Type type, std::size_t end) {
    add(type, source_.substr(at_, end - at_));
    move_to(end);
  }

  void read_name() {
    std::size_t end = at_;
    while (end < source_.size() && (is_name_start(source_[end]) || is_digit(source_[end]))) ++end;
    take(Lexeme::kName, end);
  }

  void read_symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (source_.substr(at_).starts_with(pair)) return take(Lexeme::kSymbol, at_ + 2);
    }
    if (!is_one_of(at_, "+-*/%~[](){}<>=.:|,")) {
      std::size_t end = at_;
      next_code_point(source_, end);
      fail("unexpected '", source_.substr(at_, end - at_), "'");
    }
    take(Lexeme::kSymbol, at_ + 1);
  }

  std::size_t after_digits(std::size_t at) const {
    while (is_digit_at(at) || (is_one_of(at, "_") && is_digit_at(at + 1))) ++at;
    return at;
  }

  void read_number() {
    const std::size_t whole = after_digits(at_);
    std::size_t end = whole;
    if (source_[at_ - 1] != '.') {  // In a.0.1 both numbers are indexes.
      if (is_one_of(end, ".") && is_digit_at(end + 1)) end = after_digits(end + 1);
      const std::size_t exponent = end + 1 + is_one_of(end + 1, "+-");
      if (is_one_of(end, "eE") && is_digit_at(exponent)) end = after_digits(exponent);
    }
    if (end == whole && source_[at_] == '0' && (end > at_ + 1 || is_one_of(end, "bBoOxX"))) {
      fail("integers with a leading zero or a base are not supported");
    }
    take(end == whole ? Lexeme::kInteger : Lexeme::kFloat, end);
    std::erase(lexemes_.back().text, '_');
  }

  void read_string(char quote) {
    std::size_t end = at_ + 1;
    while (end < source_.size() && source_[end] != quote) end += source_[end] == '\\' ? 2 : 1;
    if (end >= source_.size()) fail("a string is not closed");
    std::string text;
    for (std::string_view rest = source_.substr(at_ + 1, end - at_ - 1); !rest.empty();) {
      const char c = rest[0];
      rest.remove_prefix(1);
      if (c == '\\') {
        decode_escape(rest, text);
      } else {
        text += c;
      }
    }
    add(Lexeme::kString, text);
    move_to(end + 1);
  }

  std::string_view source_;
  int& line_;
  std::size_t at_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  line = 1;
  const std::string text = normalize(source, line);
  return Lexer(text, line).run();
}

}  // namespace brinco::jinja
