#include "text/template/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/strings.h"
#include "text/template/budget.h"

namespace brinco::jinja {
namespace {

constexpr char32_t kDottedCapitalI = 0x130;
constexpr char32_t kCapitalSharpS = 0x1E9E;
constexpr char32_t kCapitalSigma = 0x3A3;
constexpr char32_t kFinalSigma = 0x3C2;

bool among(char32_t code, std::u32string_view codes) { return codes.find(code) != std::u32string_view::npos; }

char32_t previous_code_point(std::string_view text, std::size_t& at) {
  do --at;
  while (continues_character(text[at]));
  std::size_t start = at;
  return next_code_point(text, start);
}

class StripSet {
 public:
  explicit StripSet(std::optional<std::string_view> characters) : spaces_(!characters) {
    if (!characters) return;
    spend(characters->size());
    codes_ = decode(*characters);
    std::sort(codes_.begin(), codes_.end());
  }

  bool has(char32_t code) const {
    return spaces_ ? is_space(code) : std::binary_search(codes_.begin(), codes_.end(), code);
  }

 private:
  bool spaces_;
  std::u32string codes_;
};

// Unicode's Case_Ignorable and Cased properties, which utf8proc does not carry.
bool is_case_ignorable(char32_t code) {
  switch (utf8proc_category(code)) {
    case UTF8PROC_CATEGORY_MN:
    case UTF8PROC_CATEGORY_ME:
    case UTF8PROC_CATEGORY_CF:
    case UTF8PROC_CATEGORY_LM:
    case UTF8PROC_CATEGORY_SK: return true;
    default:
      return among(code, U"'.:\u00B7\u0387\u055F\u05F4\u2018\u2019\u2024\u2027\uFE13\uFE52\uFE55\uFF07\uFF0E\uFF1A");
  }
}

bool is_cased(char32_t code) {
  const auto category = utf8proc_category(code);
  const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT ||
         among(code, U"\u00AA\u00BA") || within(0x2160, 0x217F) || within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) ||
         within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
}

bool ends_word(const std::u32string& codes, std::size_t at) {
  const auto here = codes.begin() + static_cast<std::ptrdiff_t>(at);
  const auto before = std::find_if_not(std::make_reverse_iterator(here), codes.rend(), is_case_ignorable);
  const auto after = std::find_if_not(here + 1, codes.end(), is_case_ignorable);
  return before != codes.rend() && is_cased(*before) && (after == codes.end() || !is_cased(*after));
}

void append_lower(std::string& out, const std::u32string& codes, std::size_t from) {
  for (std::size_t at = from; at < codes.size(); ++at) {
    if (codes[at] == kDottedCapitalI) {
      out += "i\u0307";
    } else if (codes[at] == kCapitalSigma && ends_word(codes, at)) {
      append_code_point(out, kFinalSigma);
    } else {
      append_code_point(out, utf8proc_tolower(codes[at]));
    }
  }
}

// The letters that `code` expands to in upper case: itself, or several for a ligature or a sharp s.
std::u32string expand_ligature(char32_t code) {
  utf8proc_int32_t folded[4];
  int boundary = 0;
  const auto count = utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, &boundary);
  if (count <= 1 || code == kDottedCapitalI || code == kCapitalSharpS) return {code};
  return {folded, folded + count};
}

void add_part(std::vector<std::string_view>& parts, std::string_view part) {
  check_item_count(parts.size() + 1);
  parts.push_back(part);
}

}  // namespace

char32_t next_code_point(std::string_view text, std::size_t& at) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()) + at,
                                     static_cast<utf8proc_ssize_t>(text.size() - at), &code);
  if (size <= 0) fail("not valid UTF-8");
  at += size;
  return code;
}

void append_code_point(std::string& out, char32_t code) {
  utf8proc_uint8_t bytes[4];
  const auto size = utf8proc_encode_char(code, bytes);
  out.append(reinterpret_cast<const char*>(bytes), size);
}

std::u32string decode(std::string_view text) {
  spend_on_scan(text.size());
  std::u32string codes;
  for (std::size_t at = 0; at < text.size();) codes += next_code_point(text, at);
  return codes;
}

std::size_t count_code_points(std::string_view text) {
  spend_on_scan(text.size());
  return count_characters(text);
}

void append(std::string& out, std::string_view text) {
  check_string_size(out.size() + text.size());
  spend_on_copy(text.size());
  out += text;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return (code >= 0x2000 && code <= 0x200A) || among(code, U"\x85\u00A0\u1680\u2028\u2029\u202F\u205F\u3000");
}

bool is_printable(char32_t code) {
  const char group = utf8proc_category_string(code)[0];
  return code == ' ' || (group != 'C' && group != 'Z');
}

bool is_decimal(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; });
}

std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters) {
  const StripSet stripped(characters);
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size() && stripped.has(next_code_point(text, at));) start = at;
  spend_on_scan(start);
  return text.substr(start);
}

std::string_view strip_right(std::string_view text, std::optional<std::string_view> characters) {
  const StripSet stripped(characters);
  std::size_t end = text.size();
  for (std::size_t at = end; at > 0 && stripped.has(previous_code_point(text, at));) end = at;
  spend_on_scan(text.size() - end);
  return text.substr(0, end);
}

std::string_view strip(std::string_view text, std::optional<std::string_view> characters) {
  return strip_right(strip_left(text, characters), characters);
}

std::size_t find_text(std::string_view text, std::string_view part, std::size_t from) {
  if (part.empty()) return from;
  if (part.size() > text.size() - from) return std::string_view::npos;
  // std::string_view::find can take time proportional to the product of the two lengths.
  const auto* found =
      static_cast<const char*>(memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const std::size_t at = found ? found - text.data() : text.size();
  spend(1 + (at - from + part.size()) / 32);
  return found ? at : std::string_view::npos;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separator, std::int64_t limit) {
  if (separator.empty()) fail("empty separator");
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  for (std::int64_t done = 0; done != limit; ++done) {
    const std::size_t at = find_text(text, separator, start);
    if (at == std::string_view::npos) break;
    add_part(parts, text.substr(start, at - start));
    start = at + separator.size();
  }
  parts.push_back(text.substr(start));
  return parts;
}

std::vector<std::string_view> split_words(std::string_view text, std::int64_t limit) {
  spend_on_scan(text.size());
  std::vector<std::string_view> parts;
  for (text = strip_left(text); !text.empty(); text = strip_left(text.substr(parts.back().size()))) {
    std::size_t end = static_cast<std::int64_t>(parts.size()) == limit ? text.size() : 0;
    for (std::size_t at = end; at < text.size() && !is_space(next_code_point(text, at));) end = at;
    add_part(parts, text.substr(0, end));
  }
  return parts;
}

std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends) {
  spend_on_scan(text.size());
  std::vector<std::string_view> lines;
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = at;
    const char32_t code = next_code_point(text, at);
    if (!among(code, U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029")) continue;
    if (code == '\r' && text.substr(at).starts_with('\n')) ++at;
    add_part(lines, text.substr(start, (keep_ends ? at : end) - start));
    start = at;
  }
  if (start < text.size()) lines.push_back(text.substr(start));
  return lines;
}

std::string replace(std::string_view text, std::string_view from, std::string_view to, std::int64_t limit) {
  std::string out;
  std::size_t start = 0;
  for (std::int64_t done = 0; done != limit; ++done) {
    std::size_t at = find_text(text, from, start);
    if (from.empty() && done > 0) {  // The empty string matches before each character and at the end.
      if (at == text.size()) break;
      spend(1);
      next_code_point(text, at);
    }
    if (at == std::string_view::npos) break;
    append(out, text.substr(start, at - start));
    append(out, to);
    start = at + from.size();
  }
  append(out, text.substr(start));
  return out;
}

std::string reverse(std::string_view text) {
  spend_on_scan(text.size());
  std::string out;
  for (std::size_t at = text.size(); at > 0;) append_code_point(out, previous_code_point(text, at));
  return out;
}

std::string to_lower(std::string_view text) {
  spend(text.size() / 2);
  std::string out;
  append_lower(out, decode(text), 0);
  return out;
}

std::string to_upper(std::string_view text) {
  spend(text.size() / 2);
  std::string out;
  for (const char32_t code : decode(text)) {
    for (const char32_t letter : expand_ligature(code)) append_code_point(out, utf8proc_toupper(letter));
  }
  return out;
}

std::string capitalize(std::string_view text) {
  if (text.empty()) return {};
  spend(text.size() / 2);
  const std::u32string codes = decode(text);
  if (expand_ligature(codes[0]).size() > 1) fail("capitalising a ligature is not supported");
  std::string out;
  append_code_point(out, utf8proc_totitle(codes[0]));
  append_lower(out, codes, 1);
  return out;
}

std::string escape_html(std::string_view text) {
  std::string out = replace(text, "&", "&amp;");
  for (const auto& [from, to] : {std::pair{"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    out = replace(out, from, to);
  }
  return out;
}

}  // namespace brinco::jinja
