#include "schema/regex_parser.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <optional>
#include <utility>

#include "schema/automaton.h"

namespace brinco::schema {
namespace {

constexpr int kMaxGroupDepth = 32;
constexpr int kMaxRepeat = 100'000;

// Regex dialects disagree on whether these are spaces, so none of \s, \S and [^\s] generates them.
constexpr std::array<std::pair<char32_t, char32_t>, 3> kAmbiguousSpaces = {
    {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}}};

CharSet inverse(CharSet set) {
  std::sort(set.begin(), set.end());
  CharSet rest;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (next < first) rest.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCharacter) rest.emplace_back(next, kLastCharacter);
  return rest;
}

CharSet single(char32_t character) { return {{character, character}}; }

class Parser {
 public:
  Parser(std::string_view pattern, const std::string& path, Budget& budget)
      : text_(characters_of(pattern)), path_(path), budget_(budget) {}

  // A lookahead right after the opening ^ is a second pattern for the same string, so it goes into `lookaheads`.
  Term parse(std::vector<Lookahead>& lookaheads) {
    if (text_.starts_with(U"^(?=") || text_.starts_with(U"^(?!")) ++at_;
    while (at_ > 0 && (rest().starts_with(U"(?=") || rest().starts_with(U"(?!"))) {
      const bool positive = rest()[2] == '=';
      at_ += 3;
      lookaheads.push_back({group_body(0), positive});
    }
    Term term = choice(0);
    if (at_ < text_.size()) syntax_error("a ) has no (");
    if (lookaheads.empty()) return term;
    if (term.parts.size() > 1) syntax_error("a lookahead beside a top-level | is not supported");
    return {.parts = {{Term::Kind::kStart}, std::move(term)}};
  }

 private:
  [[noreturn]] void syntax_error(const std::string& why) const {
    refuse(path_, why, " (character ", at_, " of the pattern)");
  }
  std::u32string_view rest() const { return std::u32string_view(text_).substr(at_); }

  bool take(std::u32string_view expected) {
    if (!rest().starts_with(expected)) return false;
    at_ += expected.size();
    return true;
  }

  char32_t next() {
    if (at_ == text_.size()) syntax_error("it ends too soon");
    return text_[at_++];
  }

  Term choice(int depth) {
    Term all{Term::Kind::kChoice};
    do {
      Term sequence;
      while (!rest().empty() && rest()[0] != '|' && rest()[0] != ')') sequence.parts.push_back(repeated(atom(depth)));
      all.parts.push_back(std::move(sequence));
    } while (take(U"|"));
    return all;
  }

  Term group_body(int depth) {
    if (depth == kMaxGroupDepth) syntax_error(cat("groups are nested deeper than ", kMaxGroupDepth, " levels"));
    Term body = choice(depth + 1);
    if (!take(U")")) syntax_error("a ( has no )");
    return body;
  }

  Term group(int depth) {
    if (take(U"?=") || take(U"?!")) syntax_error("a lookahead is supported only right after the opening ^");
    if (take(U"?<=") || take(U"?<!")) syntax_error("a lookbehind is not supported");
    if (take(U"?<") || take(U"?P<")) {
      while (next() != '>') continue;
    } else if (!take(U"?:") && take(U"?")) {
      syntax_error("flags and special groups are not supported");
    }
    return group_body(depth);
  }

  Term atom(int depth) {
    if (quantifier()) syntax_error("there is nothing to repeat");
    if (take(U"^") || take(U"\\A")) return {Term::Kind::kStart};
    if (take(U"$") || take(U"\\Z") || take(U"\\z")) return {Term::Kind::kEnd};
    if (take(U"(")) return group(depth);
    if (take(U"[")) return {Term::Kind::kSet, bracket()};
    if (take(U".")) return {Term::Kind::kSet, inverse({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
    return {Term::Kind::kSet, take(U"\\") ? escape() : single(next())};
  }

  std::optional<int> number() {
    std::optional<int> value;
    while (!rest().empty() && rest()[0] >= '0' && rest()[0] <= '9') {
      value = value.value_or(0) * 10 + static_cast<int>(next() - '0');
      if (value > kMaxRepeat) syntax_error(cat("a count is above ", kMaxRepeat));
    }
    return value;
  }

  // Parses a quantifier. A brace that does not start a valid one is an ordinary character.
  std::optional<std::pair<int, int>> quantifier() {
    if (take(U"*")) return {{0, kUnbounded}};
    if (take(U"+")) return {{1, kUnbounded}};
    if (take(U"?")) return {{0, 1}};
    const std::size_t start = at_;
    if (!take(U"{")) return std::nullopt;
    const std::optional<int> min = number();
    const std::optional<int> max = take(U",") ? number() : min;
    if ((!min && !max) || !take(U"}")) {
      at_ = start;
      return std::nullopt;
    }
    if (max && min > max) syntax_error("the counts are out of order");
    return {{min.value_or(0), max.value_or(kUnbounded)}};
  }

  Term repeated(Term term) {
    const auto range = quantifier();
    if (!range) return term;
    take(U"?");  // a lazy repeat matches the same strings
    Term repeat{.kind = Term::Kind::kRepeat, .min = range->first, .max = range->second};
    repeat.parts.push_back(std::move(term));
    return repeat;
  }

  CharSet bracket_item() {
    if (take(U"\\b")) return single('\b');
    if (rest().starts_with(U"[:")) syntax_error("POSIX classes are not supported");
    return take(U"\\") ? escape() : single(next());
  }

  CharSet bracket() {
    const auto is_single = [](const CharSet& set) { return set.size() == 1 && set[0].first == set[0].second; };
    const bool negated = take(U"^");
    saw_property_ = saw_space_class_ = false;
    CharSet set;
    while (!take(U"]")) {
      CharSet item = bracket_item();
      if (is_single(item) && !rest().starts_with(U"-]") && take(U"-")) {
        const CharSet last = bracket_item();
        if (!is_single(last)) {
          set.emplace_back('-', '-');
          set.insert(set.end(), last.begin(), last.end());
        } else if (item[0].second = last[0].first; item[0].second < item[0].first) {
          syntax_error("a range is out of order");
        }
      }
      budget_.spend(8 * item.size());
      set.insert(set.end(), item.begin(), item.end());
    }
    if (negated && saw_space_class_) set.insert(set.end(), kAmbiguousSpaces.begin(), kAmbiguousSpaces.end());
    if (negated && saw_property_) return assigned_except(std::move(set));
    set = inverse(std::move(set));
    return negated ? set : inverse(std::move(set));
  }

  CharSet assigned_except(CharSet set) {
    const CharSet unassigned = unassigned_characters(budget_);
    set.insert(set.end(), unassigned.begin(), unassigned.end());
    budget_.spend(8 * set.size());
    return inverse(std::move(set));
  }

  // What follows \p or \P: a name in braces, or a single letter.
  CharSet property(bool negated) {
    const bool braced = take(U"{");
    std::string name;
    do {
      const char32_t letter = next();
      name += letter >= ' ' && letter <= '~' ? static_cast<char>(letter) : '?';
    } while (braced && !take(U"}"));
    const CharSet* set = characters_with_property(name, budget_);
    if (set == nullptr) syntax_error(cat("the Unicode property \"", name.substr(0, 40), "\" is unknown"));
    saw_property_ = true;
    budget_.spend(8 * set->size());
    return negated ? assigned_except(*set) : *set;
  }

  char32_t hex(int digits) {
    char32_t value = 0;
    for (int i = 0; i < digits; ++i) {
      const std::size_t found = std::u32string_view(U"0123456789abcdefABCDEF").find(next());
      if (found == std::u32string_view::npos) syntax_error("a hexadecimal digit is missing");
      value = value * 16 + (found < 16 ? found : found - 6);
    }
    return value;
  }

  char32_t unicode_escape() {
    if (take(U"{")) {
      const char32_t value = hex(static_cast<int>(std::clamp<std::size_t>(rest().find('}'), 1, 6)));
      if (!take(U"}") || value > kLastCharacter) syntax_error("\\u{...} is not a character");
      return value;
    }
    const char32_t value = hex(4);
    if (value < kFirstSurrogate || value >= kFirstLowSurrogate || !take(U"\\u")) return value;
    const char32_t low = hex(4);
    if (low < kFirstLowSurrogate || low > kLastSurrogate) syntax_error("a surrogate has no partner");
    return 0x10000 + ((value - kFirstSurrogate) << 10) + (low - kFirstLowSurrogate);
  }

  CharSet escape() {
    static const std::map<char32_t, CharSet> classes = {{'d', {{'0', '9'}}},
                                                        {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
                                                        {'s',
                                                         {{9, 13},
                                                          {32, 32},
                                                          {0xA0, 0xA0},
                                                          {0x1680, 0x1680},
                                                          {0x2000, 0x200A},
                                                          {0x2028, 0x2029},  //
                                                          {0x202F, 0x202F},
                                                          {0x205F, 0x205F},
                                                          {0x3000, 0x3000}}}};
    const char32_t letter = next();
    saw_space_class_ = saw_space_class_ || letter == 's';
    if (letter == 'd' || letter == 'w' || letter == 's') return classes.at(letter);
    if (letter == 'D' || letter == 'W' || letter == 'S') {
      CharSet set = classes.at(letter - 'A' + 'a');
      if (letter == 'S') set.insert(set.end(), kAmbiguousSpaces.begin(), kAmbiguousSpaces.end());
      return inverse(std::move(set));
    }
    if (const std::size_t found = std::u32string_view(U"tnvfr").find(letter); found != std::u32string_view::npos) {
      return single('\t' + found);
    }
    if (letter == 'p' || letter == 'P') return property(letter == 'P');
    if (letter == 'x') return single(hex(2));
    if (letter == 'u') return single(unicode_escape());
    if (letter == '0' && !number()) return single(0);
    if (letter != '_' && letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0) {
      syntax_error(cat("\\", static_cast<char>(letter), " is not supported"));
    }
    return single(letter);
  }

  std::u32string text_;
  const std::string& path_;
  Budget& budget_;
  bool saw_property_ = false;  // since the last [
  bool saw_space_class_ = false;
  std::size_t at_ = 0;
};

}  // namespace

Term parse_regex(std::string_view pattern, const std::string& path, std::vector<Lookahead>& lookaheads,
                 Budget& budget) {
  return Parser(pattern, path, budget).parse(lookaheads);
}

}  // namespace brinco::schema
