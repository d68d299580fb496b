#include "schema/regex.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <utility>

namespace brinco::schema {
namespace {

constexpr int kMaxGroupDepth = 32;
constexpr int kMaxRepeat = 100'000;
constexpr int kUnbounded = -1;
constexpr std::size_t kNodeSteps = 40;  // what one NFA node costs in the compile budget

// Inclusive ranges of characters.
using CharSet = std::vector<std::pair<char32_t, char32_t>>;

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

struct Term {
  enum class Kind { kSet, kSequence, kChoice, kRepeat, kStart, kEnd };
  Kind kind = Kind::kSequence;
  CharSet set{};
  std::vector<Term> parts{};
  int min = 0;
  int max = 0;
};

struct Lookahead {
  Term term;
  bool positive;
};

class Parser {
 public:
  Parser(std::string_view pattern, const std::string& path) : text_(characters_of(pattern)), path_(path) {}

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
      set.insert(set.end(), item.begin(), item.end());
    }
    set = inverse(std::move(set));
    return negated ? set : inverse(std::move(set));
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
    // Regex dialects disagree on whether these are spaces, so neither \s nor \S generates them.
    static const CharSet ambiguous_spaces = {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}};
    const char32_t letter = next();
    if (letter == 'd' || letter == 'w' || letter == 's') return classes.at(letter);
    if (letter == 'D' || letter == 'W' || letter == 'S') {
      CharSet set = classes.at(letter - 'A' + 'a');
      if (letter == 'S') set.insert(set.end(), ambiguous_spaces.begin(), ambiguous_spaces.end());
      return inverse(std::move(set));
    }
    if (const std::size_t found = std::u32string_view(U"tnvfr").find(letter); found != std::u32string_view::npos) {
      return single('\t' + found);
    }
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
  std::size_t at_ = 0;
};

// A nondeterministic finite automaton, built backwards from its accepting node.
class Nfa {
 public:
  // Any text may follow the match, and go before it unless it is `anchored`.
  Nfa(const Term& term, bool anchored, Budget& budget) : budget_(budget) {
    add({&anything_, {kMatched}});
    start_ = build(term, kMatched);
    if (!anchored) {
      start_ = add({nullptr, {start_}});
      const int skip = add({&anything_, {start_}});
      nodes_[start_].next.push_back(skip);
    }
    visits_.resize(nodes_.size());
  }

  Automaton determinise() {
    Automaton automaton;
    // The subset construction. The start state is never merged with another, because ^ matches only there.
    std::vector<std::vector<int>> states{closure({start_}, true, false)};
    std::map<std::vector<int>, int> state_ids;
    for (std::size_t state = 0; state < states.size(); ++state) {
      const std::vector<int> current = std::move(states[state]);
      const std::vector<int> at_end = closure(current, state == 0, true);
      automaton.add_state(!at_end.empty() && at_end[0] == kMatched);
      const std::vector<char32_t> boundaries = range_boundaries(current);
      for (std::size_t i = 0; i + 1 < boundaries.size(); ++i) {
        std::vector<int> successors = closure(step(current, boundaries[i]), false, false);
        if (successors.empty()) continue;
        const auto [entry, added] = state_ids.try_emplace(successors, static_cast<int>(states.size()));
        if (added) states.push_back(std::move(successors));
        automaton.add_edge(boundaries[i], boundaries[i + 1] - 1, entry->second);
      }
    }
    return automaton;
  }

 private:
  static constexpr int kMatched = 0;

  struct Node {
    const Term* term;  // a character set or an anchor; null for an epsilon move
    std::vector<int> next;
  };

  int add(Node node) {
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  // Returns the node from which `term` leads to `next`.
  int build(const Term& term, int next) {
    budget_.spend(kNodeSteps);
    if (term.kind == Term::Kind::kRepeat) return build_repeat(term, next);
    if (term.kind == Term::Kind::kSequence) {
      for (auto part = term.parts.rbegin(); part != term.parts.rend(); ++part) next = build(*part, next);
      return next;
    }
    if (term.kind != Term::Kind::kChoice) return add({&term, {next}});
    Node fork{};
    for (const Term& part : term.parts) fork.next.push_back(build(part, next));
    return add(std::move(fork));
  }

  int build_repeat(const Term& term, int next) {
    int entry = next;
    if (term.max == kUnbounded) {
      entry = add({nullptr, {next}});
      const int body = build(term.parts[0], entry);
      nodes_[entry].next.push_back(body);
    }
    for (int count = term.min; count < term.max; ++count) entry = add({nullptr, {build(term.parts[0], entry), next}});
    for (int count = 0; count < term.min; ++count) entry = build(term.parts[0], entry);
    return entry;
  }

  // The epsilon closure: the sorted nodes reachable from `pending` that wait for a character or for the end of the
  // text. If it reaches a match, only that node is returned.
  std::vector<int> closure(std::vector<int> pending, bool at_start, bool at_end) {
    ++visit_;
    std::vector<int> reached;
    while (!pending.empty()) {
      const int number = pending.back();
      pending.pop_back();
      budget_.spend(4);
      if (number == kMatched) return {kMatched};
      if (std::exchange(visits_[number], visit_) == visit_) continue;
      const auto& [term, next] = nodes_[number];
      if (!term || (term->kind == Term::Kind::kStart && at_start) || (term->kind == Term::Kind::kEnd && at_end)) {
        pending.insert(pending.end(), next.begin(), next.end());
      } else if (term->kind != Term::Kind::kStart) {
        reached.push_back(number);
      }
    }
    std::sort(reached.begin(), reached.end());
    return reached;
  }

  // Splits the characters into ranges within which all characters lead to the same nodes, and returns the boundaries.
  std::vector<char32_t> range_boundaries(const std::vector<int>& current) {
    std::vector<char32_t> boundaries;
    for (const int number : current) {
      budget_.spend(4 * nodes_[number].term->set.size());
      for (const auto& [first, last] : nodes_[number].term->set) boundaries.insert(boundaries.end(), {first, last + 1});
    }
    std::sort(boundaries.begin(), boundaries.end());
    boundaries.erase(std::unique(boundaries.begin(), boundaries.end()), boundaries.end());
    return boundaries;
  }

  std::vector<int> step(const std::vector<int>& current, char32_t character) {
    budget_.spend(current.size() + kNodeSteps / 4);
    std::vector<int> successors;
    for (const int number : current) {
      const CharSet& set = nodes_[number].term->set;
      const auto range = std::partition_point(set.begin(), set.end(), [&](auto one) { return one.second < character; });
      if (range != set.end() && range->first <= character) successors.push_back(nodes_[number].next[0]);
    }
    return successors;
  }

  Budget& budget_;
  const Term anything_{Term::Kind::kSet, {{0, kLastCharacter}}};
  std::vector<Node> nodes_;
  int start_ = 0;
  std::vector<int> visits_;
  int visit_ = 0;
};

bool begins_with_anchor(const Term& term) {
  if (term.kind == Term::Kind::kChoice) return std::all_of(term.parts.begin(), term.parts.end(), begins_with_anchor);
  if (term.kind == Term::Kind::kSequence) return !term.parts.empty() && begins_with_anchor(term.parts[0]);
  return term.kind == Term::Kind::kStart;
}

}  // namespace

Automaton compile_regex(std::string_view pattern, const std::string& path, Budget& budget) {
  budget.enter(path);
  budget.spend(kNodeSteps * pattern.size());
  std::vector<Lookahead> lookaheads;
  const Term term = Parser(pattern, path).parse(lookaheads);
  Automaton automaton = Nfa(term, begins_with_anchor(term), budget).determinise();
  for (const auto& [ahead, positive] : lookaheads) {
    const Automaton condition = Nfa(ahead, true, budget).determinise();
    automaton = automaton.intersect(positive ? condition : condition.complement(budget), budget);
  }
  return automaton;
}

}  // namespace brinco::schema
