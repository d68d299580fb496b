#include "text/template/print.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "text/template/strings.h"

namespace brinco::jinja {
namespace {

// The shortest decimal that parses back to `value`, with an exponent only where Python uses one.
std::string float_text(double value) {
  const double size = std::abs(value);
  const bool plain = size == 0 || (size >= 1e-4 && size < 1e16);
  char buffer[32];
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(buffer, std::to_chars(buffer, buffer + sizeof buffer, value, format).ptr);
  if (plain && text.find('.') == std::string::npos) text += ".0";
  return text;
}

void append_hex(std::string& out, const char* prefix, char32_t code, int digits) {
  out += prefix;
  while (digits-- > 0) out += "0123456789abcdef"[(code >> (4 * digits)) & 15];
}

// Appends a two-character escape if `code` is among `codes`; `letters` gives the second character of each.
bool append_short_escape(std::string& out, char32_t code, std::u32string_view codes, std::string_view letters) {
  const std::size_t at = codes.find(code);
  if (at == std::u32string_view::npos) return false;
  out += '\\';
  out += letters[at];
  return true;
}

void append_python_string(std::string& out, std::string_view text) {
  const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  out += quote;
  for (const char32_t code : decode(text)) {
    check_string_size(out.size());
    if (append_short_escape(out, code, U"\\\n\r\t", "\\nrt")) continue;
    if (code == static_cast<char32_t>(quote)) out += '\\';
    if (is_printable(code)) {
      append_code_point(out, code);
    } else if (code <= 0xFF) {
      append_hex(out, "\\x", code, 2);
    } else if (code <= 0xFFFF) {
      append_hex(out, "\\u", code, 4);
    } else {
      append_hex(out, "\\U", code, 8);
    }
  }
  out += quote;
}

void append_repr(std::string& out, const Value& value) {
  spend(1);
  switch (value.kind()) {
    case Kind::kUndefined: return append(out, "Undefined");
    case Kind::kNone: return append(out, "None");
    case Kind::kBool: return append(out, value.truthy() ? "True" : "False");
    case Kind::kInt: return append(out, std::to_string(value.as_int()));
    case Kind::kFloat: return append(out, float_text(value.as_float()));
    case Kind::kString: return append_python_string(out, value.text());
    case Kind::kList:
    case Kind::kTuple: {
      const bool list = value.is(Kind::kList);
      out += list ? '[' : '(';
      for (const Value& item : value.items()) {
        if (&item != value.items().data()) out += ", ";
        append_repr(out, item);
      }
      return append(out, list ? "]" : value.length() == 1 ? ",)" : ")");
    }
    case Kind::kDict:
      out += '{';
      for (const auto& entry : value.entries()) {
        if (&entry != value.entries().data()) out += ", ";
        append_repr(out, entry.first);
        out += ": ";
        append_repr(out, entry.second);
      }
      return append(out, "}");
    default: fail("printing ", value.type_name(), " is not supported");
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, std::string& out) : style_(style), out_(out) {}

  void write(const Value& value, int level) {
    spend(1);
    switch (value.kind()) {
      case Kind::kNone: return append(out_, "null");
      case Kind::kBool: return append(out_, value.truthy() ? "true" : "false");
      case Kind::kInt:
      case Kind::kFloat: return append_repr(out_, value);
      case Kind::kString:
      case Kind::kMarkup: return write_string(value.text());
      case Kind::kList:
      case Kind::kTuple: return write_list(value.items(), level);
      case Kind::kDict: return write_dict(value.entries(), level);
      default: value.reject("a value that JSON can hold");
    }
  }

 private:
  void write_string(std::string_view text) {
    out_ += '"';
    for (const char32_t code : decode(text)) {
      check_string_size(out_.size());
      if (append_short_escape(out_, code, U"\"\\\n\r\t\b\f", "\"\\nrtbf")) continue;
      if (code >= ' ' && (code <= '~' || !style_.ensure_ascii)) {
        append_code_point(out_, code);
      } else if (code <= 0xFFFF) {
        append_hex(out_, "\\u", code, 4);
      } else {
        append_hex(out_, "\\u", 0xD800 + ((code - 0x10000) >> 10), 4);
        append_hex(out_, "\\u", 0xDC00 + (code & 0x3FF), 4);
      }
    }
    out_ += '"';
  }

  void write_list(const Items& items, int level) {
    out_ += '[';
    for (const Value& item : items) {
      if (&item != items.data()) append(out_, style_.item_separator);
      break_line(level + 1);
      write(item, level + 1);
    }
    if (!items.empty()) break_line(level);
    out_ += ']';
  }

  void write_dict(Entries entries, int level) {
    if (style_.sort_keys) {
      std::stable_sort(entries.begin(), entries.end(),
                       [](const auto& a, const auto& b) { return compare(a.first, b.first) < 0; });
    }
    out_ += '{';
    for (const auto& [key, value] : entries) {
      if (&key != &entries[0].first) append(out_, style_.item_separator);
      break_line(level + 1);
      if (key.has_items()) key.reject("a key that JSON can hold");
      write_string(key.is_text() ? key.text() : to_json(key, style_));
      append(out_, style_.key_separator);
      write(value, level + 1);
    }
    if (!entries.empty()) break_line(level);
    out_ += '}';
  }

  void break_line(int level) {
    if (!style_.indent) return;
    out_ += '\n';
    spend_on_scan(level);
    for (int done = 0; done < level; ++done) append(out_, *style_.indent);
  }

  const JsonStyle& style_;
  std::string& out_;
};

}  // namespace

std::string to_text(const Value& value) {
  if (value.is(Kind::kUndefined)) return {};
  if (!value.is_text()) return to_repr(value);
  spend_on_copy(value.text().size());
  return value.text();
}

std::string to_repr(const Value& value) {
  std::string out;
  append_repr(out, value);
  return out;
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string out;
  JsonWriter(style, out).write(value, 0);
  return out;
}

std::string format_percent(std::string_view pattern, const Items& values) {
  spend_on_scan(pattern.size());
  std::string out;
  std::size_t used = 0;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] != '%') {
      out += pattern[at];
      continue;
    }
    const std::string_view conversion = pattern.substr(++at, 1);
    if (conversion == "%") {
      out += '%';
      continue;
    }
    if (conversion != "s" && conversion != "d") fail("of the % formats, only %s, %d and %% are supported");
    if (used == values.size()) fail("too few values for the format");
    const Value& value = values[used++];
    append(out, conversion == "s" ? to_text(value) : std::to_string(value.as_int()));
  }
  if (used < values.size()) fail("too many values for the format");
  return out;
}

std::string format_braces(std::string_view pattern, const Arguments& arguments) {
  spend_on_scan(pattern.size());
  std::string out;
  std::size_t automatic = 0;
  bool numbered = false;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const char c = pattern[at];
    const bool brace = c == '{' || c == '}';
    if (!brace || pattern.substr(at + 1).starts_with(c)) {
      out += c;
      at += brace;
      continue;
    }
    const std::size_t close = pattern.find('}', at);
    if (c == '}' || close == pattern.npos) fail("a single '", c, "' in a format");
    const std::string_view field = pattern.substr(at + 1, close - at - 1);
    const Value* value = find_entry(arguments.named, field);
    if (field.find_first_not_of("0123456789") == field.npos) {
      std::size_t index = field.empty() ? automatic++ : arguments.positional.size();
      numbered |= std::from_chars(field.data(), field.data() + field.size(), index).ec == std::errc();
      if (numbered && automatic > 0) fail("a format mixes numbered and empty fields");
      if (index < arguments.positional.size()) value = &arguments.positional[index];
    }
    if (!value) fail("a format field has no value, or is more than a number or a name, which is not supported");
    spend(1);
    append(out, to_text(*value));
    at = close;
  }
  return out;
}

}  // namespace brinco::jinja
