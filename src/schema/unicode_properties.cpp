#include "schema/unicode_properties.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>

#include "schema/automaton.h"

namespace brinco::schema {
namespace {

// Planes 0 to 3 are searched. The others hold only tags, variation selectors and private use.
constexpr char32_t kLastSearched = 0x3FFFF;

// Property names are compared without case, spaces, hyphens and underscores.
std::string loose_name(const std::string& name) {
  std::string loose;
  for (const char byte : name) {
    const auto letter = static_cast<unsigned char>(byte);
    if (byte == ' ' || byte == '-' || byte == '_') continue;
    loose += std::isalpha(letter) != 0 || byte == '=' ? static_cast<char>(std::tolower(letter)) : '?';
  }
  return loose;
}

// PCRE2 knows general categories only by their short names.
std::string pcre2_name(std::string name) {
  static const std::map<std::string, std::string> categories = {{"letter", "l"},
                                                                {"casedletter", "lc"},
                                                                {"uppercaseletter", "lu"},
                                                                {"lowercaseletter", "ll"},
                                                                {"titlecaseletter", "lt"},
                                                                {"modifierletter", "lm"},
                                                                {"otherletter", "lo"},
                                                                {"mark", "m"},
                                                                {"nonspacingmark", "mn"},
                                                                {"spacingmark", "mc"},
                                                                {"enclosingmark", "me"},
                                                                {"number", "n"},
                                                                {"decimalnumber", "nd"},
                                                                {"digit", "nd"},
                                                                {"letternumber", "nl"},
                                                                {"othernumber", "no"},
                                                                {"punctuation", "p"},
                                                                {"punct", "p"},
                                                                {"connectorpunctuation", "pc"},
                                                                {"dashpunctuation", "pd"},
                                                                {"openpunctuation", "ps"},
                                                                {"closepunctuation", "pe"},
                                                                {"initialpunctuation", "pi"},
                                                                {"finalpunctuation", "pf"},
                                                                {"otherpunctuation", "po"},
                                                                {"symbol", "s"},
                                                                {"mathsymbol", "sm"},
                                                                {"currencysymbol", "sc"},
                                                                {"modifiersymbol", "sk"},
                                                                {"othersymbol", "so"},
                                                                {"separator", "z"},
                                                                {"spaceseparator", "zs"},
                                                                {"lineseparator", "zl"},
                                                                {"paragraphseparator", "zp"},
                                                                {"other", "c"},
                                                                {"control", "cc"},
                                                                {"format", "cf"},
                                                                {"privateuse", "co"},
                                                                {"unassigned", "cn"}};
  if (name.starts_with("gc=") || name.starts_with("generalcategory=")) name.erase(0, name.find('=') + 1);
  const auto category = categories.find(name);
  return category == categories.end() ? name : category->second;
}

std::string searched_characters() {
  std::string text;
  for (char32_t code = 0; code <= kLastSearched; ++code) {
    if (code >= kFirstSurrogate && code <= kLastSurrogate) continue;
    const int continuations = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
    const unsigned lead = continuations == 0 ? 0 : 0xFF80U >> continuations;
    text += static_cast<char>(lead | code >> 6 * continuations);
    for (int i = continuations - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
  }
  return text;
}

std::optional<CharSet> search_property(const std::string& name) {
  const std::string pattern = "\\p{" + name + "}+";
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code) return std::nullopt;
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // if this fails, PCRE2 interprets the pattern
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  static const std::string text = searched_characters();
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
  CharSet set;
  for (offset = 0; pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), offset,
                               PCRE2_NO_UTF_CHECK, match.get(), nullptr) > 0;
       offset = found[1]) {
    const std::u32string run = characters_of(std::string_view(text).substr(found[0], found[1] - found[0]));
    set.emplace_back(run.front(), run.back());
  }
  return set;
}

}  // namespace

const CharSet* characters_with_property(const std::string& name, Budget& budget) {
  static std::mutex mutex;
  static std::map<std::string, CharSet> cache;
  const std::string key = pcre2_name(loose_name(name));
  budget.spend_once(key, kLastSearched / 2);  // even if it is cached, so that acceptance never depends on history
  const std::lock_guard lock(mutex);
  if (const auto known = cache.find(key); known != cache.end()) return &known->second;
  // To PCRE2 a bare script name means Script_Extensions, but to most other engines it means Script.
  std::optional<CharSet> set = search_property("sc=" + key);
  if (!set) set = search_property(key);
  return set ? &(cache[key] = std::move(*set)) : nullptr;
}

CharSet unassigned_characters(Budget& budget) {
  const CharSet* searched = characters_with_property("Cn", budget);
  if (searched == nullptr) fail("PCRE2 was built without Unicode support");
  CharSet set = *searched;
  set.emplace_back(kLastSearched + 1, kLastCharacter);
  return set;
}

}  // namespace brinco::schema
