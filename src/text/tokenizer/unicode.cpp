#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "base/fail.h"
#include "base/strings.h"
#include "text/tokenizer/unicode_versions.h"

namespace brinco::text {
namespace {

// A size of zero means that the bytes are not UTF-8.
Character try_character(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  if (bytes[0] < 0x80) return {bytes[0], 1};
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size()), &code);
  return size > 0 ? Character{static_cast<char32_t>(code), static_cast<std::size_t>(size)} : Character{0, 0};
}

const CodeRange* find_range(std::span<const CodeRange> ranges, char32_t code) {
  if (code < ranges.front().first) return nullptr;
  const auto range = std::partition_point(ranges.begin(), ranges.end(), [&](auto& r) { return r.last < code; });
  return range != ranges.end() && range->first <= code ? &*range : nullptr;
}

// Whether `tokenizers` treats the character as unassigned when it normalizes: it stays unchanged, and no mark moves
// across it.
bool is_inert(char32_t code) {
  constexpr char32_t kHangulTrailBase = 0x11A7;  // Not a trailing consonant, yet utf8proc before 2.11 swallows it.
  constexpr char32_t kOldCharacterWithNewCategory = 0x1171E;
  return code == kHangulTrailBase || find_range(kNormalizedSinceUnicode10, code) != nullptr ||
         (code != kOldCharacterWithNewCategory && find_range(kNewerThanUnicode14, code) != nullptr);
}

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc's own reordering takes time quadratic in a run of marks.
void order_marks(std::vector<utf8proc_int32_t>& codes) {
  const auto is_mark = [](utf8proc_int32_t code) { return combining_class(code) != 0; };
  for (auto run = codes.begin(); (run = std::find_if(run, codes.end(), is_mark)) != codes.end();) {
    const auto end = std::find_if_not(run, codes.end(), is_mark);
    if (end - run > 1) {
      std::stable_sort(run, end, [](auto a, auto b) { return combining_class(a) < combining_class(b); });
    }
    run = end;
  }
}

}  // namespace

Character first_character(std::string_view text) { return try_character(text); }

Character last_character(std::string_view text) {
  std::size_t at = text.size() - 1;
  while (continues_character(text[at])) --at;
  return first_character(text.substr(at));
}

std::size_t first_grapheme_size(std::string_view text) {
  const auto known_to_utf8proc = [](char32_t code) {
    const CodeRange* newer = find_range(kNewerThanUnicode14, code);
    if (newer == nullptr) newer = find_range(kMarksOfUnicode17, code);
    return static_cast<utf8proc_int32_t>(newer != nullptr ? newer->stand_in : code);
  };
  auto [last, at] = first_character(text);
  for (utf8proc_int32_t state = 0; at < text.size();) {
    const auto [code, size] = first_character(text.substr(at));
    if (utf8proc_grapheme_break_stateful(known_to_utf8proc(last), known_to_utf8proc(code), &state)) break;
    last = code;
    at += size;
  }
  return at;
}

void append_utf8(char32_t code, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  out.append(reinterpret_cast<const char*>(bytes.data()), size);
}

bool is_whitespace(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::size_t skip_whitespace(std::string_view text, std::size_t at) {
  while (at < text.size()) {
    const auto [code, size] = first_character(text.substr(at));
    if (!is_whitespace(code)) break;
    at += size;
  }
  return at;
}

std::size_t skip_whitespace_back(std::string_view text, std::size_t at, std::size_t floor) {
  while (at > floor) {
    const auto [code, size] = last_character(text.substr(0, at));
    if (!is_whitespace(code)) break;
    at -= size;
  }
  return at;
}

bool is_word_character(char32_t code) {
  // The two joiners, and the enclosed Latin letters, which are symbols but alphabetic.
  static constexpr CodeRange kOthers[] = {
      {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
  if (find_range(kOthers, code) != nullptr) return true;
  if (const CodeRange* newer = find_range(kNewerThanUnicode14, code)) code = newer->stand_in;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC;
}

std::optional<std::string> with_stand_ins(std::string_view text) {
  std::optional<std::string> copy;
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = first_character(text.substr(at));
    if (const CodeRange* newer = find_range(kNewerThanUnicode14, code)) {
      if (!copy) copy.emplace(text);
      std::string stand_in;
      append_utf8(newer->stand_in, stand_in);
      copy->replace(at, size, stand_in);
    }
    at += size;
  }
  return copy;
}

std::string to_lowercase(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    text.remove_prefix(size);
    append_utf8(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)), out);
    if (code == U'\u0130') out += "\u0307";  // The capital I with a dot keeps it, as a combining mark.
  }
  return out;
}

std::string normalize(std::string_view text, NormalForm form) {
  if (std::all_of(text.begin(), text.end(), [](unsigned char byte) { return byte < 0x80; })) return std::string(text);
  const bool compose = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatible ? UTF8PROC_COMPAT : 0));

  std::string out;
  std::vector<utf8proc_int32_t> codes;
  const auto flush = [&] {
    order_marks(codes);
    if (compose) codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
    for (const utf8proc_int32_t code : codes) append_utf8(code, out);
    codes.clear();
  };
  std::array<utf8proc_int32_t, 18> parts{};  // Unicode guarantees that no decomposition is longer.
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    text.remove_prefix(size);
    if (is_inert(code)) {
      flush();
      append_utf8(code, out);
      continue;
    }
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options, nullptr);
    if (count < 0 || count > std::ssize(parts)) fail("utf8proc cannot decompose character ", unsigned{code});
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  flush();
  return out;
}

std::string escaped(std::string_view text) {
  constexpr std::size_t kMaxShownBytes = 120;
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string out;
  while (!text.empty() && out.size() < kMaxShownBytes) {
    const auto [code, size] = try_character(text);
    if (code < ' ' || code == 0x7F) {
      const auto byte = static_cast<unsigned char>(text[0]);
      out += {'\\', 'x', kHex[byte >> 4], kHex[byte & 15]};
      text.remove_prefix(1);
    } else {
      out += text.substr(0, size);
      text.remove_prefix(size);
    }
  }
  return text.empty() ? out : out + "...";
}

}  // namespace brinco::text
