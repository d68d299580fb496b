#include "schema/matcher.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "schema/escapes.h"

namespace brinco::schema {
namespace {

// White space between values is one space, or a line break and up to this many indent characters for each level.
constexpr int kIndentPerLevel = 4;

constexpr std::array<std::string_view, 3> kWords = {"null", "true", "false"};
constexpr char32_t kLastControl = 0x1F;

Position with_phase(const Position& position, Phase phase) { return {position.parent, phase, position.depth}; }

// Adds one to a count. Without a maximum it saturates at the minimum, so that states repeat and can be cached.
int saturating_increment(int count, int min, int max) {
  return max == LengthLimits::kUnlimited ? std::min(count + 1, min) : count + 1;
}

}  // namespace

Matcher::Matcher(const Grammar& grammar)
    : grammar_(grammar),
      step_cache_(kStepCacheSize),
      marks_(grammar.shapes.size()),
      choice_marks_(grammar.choices.size()) {
  hypotheses_.reserve(kMaxShapes);
}

State Matcher::step(State state, std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size() && state != kDead; ++at) {
    state = step(state, static_cast<unsigned char>(bytes[at]));
  }
  return state;
}

void Matcher::compact(std::span<State> states) {
  table_.compact(states);
  std::fill(step_cache_.begin(), step_cache_.end(), CachedStep{});
}

bool Matcher::starts_unique_array(State state) const {
  return position(state).phase == Phase::kArrayStart &&
         std::ranges::any_of(table_.hypotheses(state), [&](const Hypothesis& one) { return shape(one).unique_items; });
}

bool Matcher::complete(State state) const {
  const Position& here = position(state);
  if (here.phase == Phase::kOpening || here.phase == Phase::kBefore)
    return here.parent != kDead && complete(here.parent);
  if (here.phase < Phase::kRoot) return text_is_complete(here);
  if (here.phase != Phase::kNumber || here.depth > 0) return here.phase == Phase::kDone;
  if (!grammar_.roots[root_of(here.parent)].close.empty()) return false;
  return std::ranges::any_of(table_.hypotheses(state),
                             [&](const Hypothesis& one) { return shape(one).numbers.contains(here.number_prefix); });
}

bool Matcher::ended(State state) {
  const auto can_follow = [&](char byte) { return step(state, static_cast<unsigned char>(byte)) != kDead; };
  const Position here = position(state);
  if (here.phase != Phase::kNumber || here.depth > 0) return here.phase == Phase::kDone;
  const bool ends_reply = grammar_.single || root_of(here.parent) == grammar_.untriggered_root;
  return ends_reply && complete(state) && std::ranges::none_of(std::string_view("0123456789.e"), can_follow);
}

Matcher::FreeRun Matcher::free_run(State state) const {
  state = json_string_state(state);
  FreeRun run{.exact = position(state).phase == Phase::kString};
  if (!run.exact) return run;
  for (const Hypothesis& hypothesis : table_.hypotheses(state)) {
    if (accepts_any_text(hypothesis)) {
      run.characters = std::max(run.characters, shape(hypothesis).lengths.max() - hypothesis.count);
    } else {
      run.exact = false;
    }
  }
  return run;
}

// Fills hypotheses_ with the state's hypotheses that pass `test`, which may also update them.
template <typename Test>
void Matcher::filter_hypotheses(State state, const Test& test) {
  hypotheses_.clear();
  work_ += hypothesis_count(state);
  for (Hypothesis hypothesis : table_.hypotheses(state)) {
    if (test(hypothesis)) hypotheses_.push_back(hypothesis);
  }
}

State Matcher::move(State state, const Position& position) {
  filter_hypotheses(state, [](const Hypothesis&) { return true; });
  return table_.intern(position, hypotheses_);
}

State Matcher::follow(State state, unsigned char byte) {
  const Position here = position(state);
  switch (here.phase) {
    case Phase::kPreamble:
    case Phase::kFreeText: return follow_free_text(here, byte);
    case Phase::kBefore: return follow_before(here, byte);
    case Phase::kResuming: return follow_resuming(here, byte);
    case Phase::kGap:
    case Phase::kOpening: return follow_opening(here, byte);
    case Phase::kClosing: return follow_closing(state, here, byte);
    case Phase::kWord: return follow_word(state, here, byte);
    case Phase::kNumber: return follow_number(state, here, byte);
    case Phase::kString: return follow_string(state, here, byte);
    case Phase::kCharacter: return follow_character(state, here, byte);
    case Phase::kEscape: return follow_escape(state, here, byte);
    case Phase::kHex:
    case Phase::kLowHalf: return follow_hex(state, here, byte);
    case Phase::kNotation: return follow_notation(state, here, byte);
    case Phase::kDone: return kDead;
    default:
      if (byte == ' ' || byte == '\n' || byte == '\t') return follow_space(state, here, byte);
      return follow_structure(state, with_phase(here, here.phase), byte, here.size > 0);
  }
}

State Matcher::follow_space(State state, Position position, unsigned char byte) {
  const bool line_break = byte == '\n';
  if (position.size > 0) {
    if (position.left == 0 || (line_break && position.phase != Phase::kRoot)) return kDead;
    --position.left;
  } else if (position.phase == Phase::kRoot) {
    position.left = kLeadingSpace - 1;
  } else if (position.phase == Phase::kAfterKey || byte == '\t' ||
             (line_break && position.phase == Phase::kAfterColon)) {
    return kDead;
  } else if (line_break) {
    position.left = std::min(kIndentPerLevel * position.depth, 255);
  }
  position.size = 1;
  // A comma may not follow white space, so white space after an item commits to the closing bracket.
  const bool closing = position.phase == Phase::kAfterItem || position.phase == Phase::kAfterMember;
  filter_hypotheses(state, [&](const Hypothesis& hypothesis) { return !closing || can_close(hypothesis); });
  return table_.intern(position, hypotheses_);
}

template <typename Visit>
void Matcher::for_each_next_member(const Hypothesis& hypothesis, int depth, const Visit& visit) const {
  const Shape& object = shape(hypothesis);
  for (int m = hypothesis.at; m < std::ssize(object.members); ++m) {
    ++work_;
    const Member& member = object.members[m];
    const bool room = member.required || hypothesis.count + member.required_left < object.count.max;
    if (member.generated && room && fits(member.value, depth)) visit(m, member);
    if (member.required) break;
  }
}

bool Matcher::can_continue(const Hypothesis& hypothesis, int depth) const {
  const Shape& own = shape(hypothesis);
  if (own.kind == Kind::kArray) return hypothesis.count < own.count.max && fits(own.item(hypothesis.count), depth);
  bool any = false;
  for_each_next_member(hypothesis, depth, [&](int, const Member&) { any = true; });
  return any;
}

bool Matcher::can_close(const Hypothesis& hypothesis) const {
  const Shape& own = shape(hypothesis);
  return hypothesis.count >= own.count.min &&
         (hypothesis.at >= own.named || own.members[hypothesis.at].required_left == 0);
}

State Matcher::follow_structure(State state, Position position, unsigned char byte, bool spaced) {
  const Phase phase = position.phase;
  const bool in_array = phase == Phase::kArrayStart || phase == Phase::kAfterItem;
  const bool in_object = phase == Phase::kObjectStart || phase == Phase::kAfterMember;
  if ((in_array && byte == ']') || (in_object && byte == '}')) {
    filter_hypotheses(state, [&](const Hypothesis& hypothesis) { return can_close(hypothesis); });
    return finish(position);
  }
  if (phase == Phase::kAfterItem || phase == Phase::kAfterMember) {
    if (byte != ',' || spaced) return kDead;
    filter_hypotheses(state, [&](const Hypothesis& hypothesis) { return can_continue(hypothesis, position.depth); });
    return table_.intern(with_phase(position, in_array ? Phase::kArrayComma : Phase::kObjectComma), hypotheses_);
  }
  if (phase == Phase::kAfterKey) return byte == ':' ? move(state, with_phase(position, Phase::kAfterColon)) : kDead;
  if (phase == Phase::kObjectStart || phase == Phase::kObjectComma)
    return byte == '"' ? begin_key(state, position) : kDead;
  return begin_value(state, position, byte);
}

// Adds a hypothesis for `shape` unless there is one. Over the limits it is dropped, which allows fewer replies, but no
// invalid one.
void Matcher::add_hypothesis(int shape, int& open_ended) {
  if (std::exchange(marks_[shape], mark_) == mark_ || hypotheses_.size() == kMaxShapes) return;
  const Shape& offered = grammar_.shapes[shape];
  if (offered.kind == Kind::kString && !offered.from_fixed_list && ++open_ended > kMaxOpenStrings) return;
  const bool is_range = offered.kind == Kind::kNumber && offered.numbers.min != offered.numbers.max;
  if (is_range && ++open_ended > kMaxOpenNumbers) return;
  hypotheses_.push_back({shape});
}

State Matcher::begin_key(State state, Position position) {
  const State parent = move(state, position);
  ++mark_;
  hypotheses_.clear();
  int open_ended = 0;
  for (const Hypothesis& hypothesis : table_.hypotheses(parent)) {
    for_each_next_member(hypothesis, position.depth,
                         [&](int, const Member& member) { add_hypothesis(member.key, open_ended); });
  }
  return table_.intern({parent, Phase::kString, position.depth}, hypotheses_);
}

// The choice for the next value, or -1 if the array is full.
int Matcher::next_choice(const Hypothesis& hypothesis, const Position& position) const {
  if (position.phase == Phase::kRoot) return grammar_.roots[hypothesis.at].choice;
  if (position.phase == Phase::kAfterColon) return shape(hypothesis).members[hypothesis.at].value;
  return can_continue(hypothesis, position.depth) ? shape(hypothesis).item(hypothesis.count) : -1;
}

State Matcher::begin_value(State state, Position position, unsigned char byte) {
  // The first byte of each Kind, in order. A digit is looked up as '-'.
  constexpr std::string_view kFirstBytes = "ntf-\"[{";
  constexpr std::array kPhases = {Phase::kWord,   Phase::kWord,       Phase::kWord,       Phase::kNumber,
                                  Phase::kString, Phase::kArrayStart, Phase::kObjectStart};
  const std::size_t index = kFirstBytes.find(byte >= '0' && byte <= '9' ? '-' : static_cast<char>(byte));
  if (index == std::string_view::npos) return kDead;
  const auto kind = static_cast<Kind>(index);
  Position inner{move(state, position), kPhases[index], position.depth};
  if (kind >= Kind::kArray) ++inner.depth;
  if (inner.phase == Phase::kWord) inner.code = 1;
  if (kind == Kind::kNumber) inner.number_prefix = NumberPrefix{}.append(byte).value_or(NumberPrefix{});

  ++mark_;
  hypotheses_.clear();
  int open_ended = 0;
  for (const Hypothesis& hypothesis : table_.hypotheses(inner.parent)) {
    const int choice = next_choice(hypothesis, position);
    if (choice < 0 || std::exchange(choice_marks_[choice].mark, mark_) == mark_) continue;
    work_ += grammar_.choices[choice].shapes.size();
    for (const int number : grammar_.choices[choice].shapes) {
      const Shape& one = grammar_.shapes[number];
      if (one.kind != kind || one.depth + position.depth > kMaxDepth) continue;
      if (kind != Kind::kNumber || one.numbers.can_begin_with(inner.number_prefix)) add_hypothesis(number, open_ended);
    }
  }
  return table_.intern(inner, hypotheses_);
}

// Many hypotheses often share a choice, so the answer is kept until the marks change.
bool Matcher::has_marked_shape(int choice) {
  ChoiceMark& known = choice_marks_[choice];
  if (known.mark == mark_) return known.has_marked_shape;
  const std::vector<int>& shapes = grammar_.choices[choice].shapes;
  work_ += shapes.size();
  known = {mark_, std::ranges::any_of(shapes, [&](int number) { return marks_[number] == mark_; })};
  return known.has_marked_shape;
}

// Ends the current value or key, whose possible shapes are in hypotheses_, and returns to the enclosing level.
State Matcher::finish(const Position& position) {
  if (hypotheses_.empty()) return kDead;
  ++mark_;
  for (const Hypothesis& hypothesis : hypotheses_) marks_[hypothesis.shape] = mark_;
  const auto marked = [&](int number) { return marks_[number] == mark_; };
  const Position outer = table_.position(position.parent);
  if (outer.phase == Phase::kRoot) return end_root(root_of(position.parent));

  if (outer.phase == Phase::kObjectStart || outer.phase == Phase::kObjectComma) {
    filter_hypotheses(position.parent, [&](Hypothesis& hypothesis) {
      int found = -1;
      for_each_next_member(hypothesis, outer.depth,
                           [&](int m, const Member& member) { found = marked(member.key) ? m : found; });
      hypothesis.at = found;
      return found >= 0;
    });
    return table_.intern(with_phase(outer, Phase::kAfterKey), hypotheses_);
  }
  filter_hypotheses(position.parent, [&](Hypothesis& hypothesis) {
    const int choice = next_choice(hypothesis, outer);
    if (choice < 0 || !has_marked_shape(choice)) return false;
    const Shape& own = shape(hypothesis);
    hypothesis.at = std::min(hypothesis.at + 1, own.named);
    hypothesis.count =
        saturating_increment(hypothesis.count, std::max<int>(own.count.min, std::ssize(own.prefix)), own.count.max);
    return true;
  });
  return table_.intern(with_phase(outer, outer.phase == Phase::kAfterColon ? Phase::kAfterMember : Phase::kAfterItem),
                       hypotheses_);
}

State Matcher::follow_word(State state, Position position, unsigned char byte) {
  const std::string_view word = kWords[static_cast<int>(shape(table_.hypotheses(state)[0]).kind)];
  if (word[position.code++] != static_cast<char>(byte)) return kDead;
  filter_hypotheses(state, [](const Hypothesis&) { return true; });
  return position.code == word.size() ? finish(position) : table_.intern(position, hypotheses_);
}

State Matcher::follow_number(State state, Position position, unsigned char byte) {
  if (const std::optional<NumberPrefix> longer = position.number_prefix.append(byte)) {
    position.number_prefix = *longer;
    filter_hypotheses(state, [&](const Hypothesis& hypothesis) {
      return shape(hypothesis).numbers.can_begin_with(position.number_prefix);
    });
    return table_.intern(position, hypotheses_);
  }
  const bool is_delimiter = std::string_view(",]} \n").find(static_cast<char>(byte)) != std::string_view::npos;
  const bool may_end = position.depth > 0 ? is_delimiter : byte < '0' || byte > '9';
  if (!may_end) return kDead;
  filter_hypotheses(
      state, [&](const Hypothesis& hypothesis) { return shape(hypothesis).numbers.contains(position.number_prefix); });
  const State after = finish(position);
  // If the whole reply is a number, one white space may end it, because the model may have no EOS token.
  if (after == kDead) return kDead;
  if (table_.position(after).phase == Phase::kDone) return byte == ' ' || byte == '\n' ? after : kDead;
  return follow(after, byte);
}

// Whether the string may continue with any text. Only then are unnecessary escapes allowed. Other strings have a single
// spelling, so that the schema drafter can predict them.
bool Matcher::accepts_any_text(const Hypothesis& hypothesis) const {
  return shape(hypothesis).text->accepts_everything(hypothesis.at);
}

bool Matcher::accepts_range(const Hypothesis& hypothesis, char32_t first, char32_t last) const {
  const Shape& own = shape(hypothesis);
  const auto viable = [&](const Automaton::Edge& edge) { return own.lengths.can_end(edge.to, hypothesis.count + 1); };
  return first <= last && std::ranges::any_of(own.text->edges(hypothesis.at, first, last), viable);
}

State Matcher::add_character(State state, Position position, char32_t character, bool only_if_unconstrained) {
  filter_hypotheses(state, [&](Hypothesis& hypothesis) {
    const Shape& own = shape(hypothesis);
    const auto edges = own.text->edges(hypothesis.at, character, character);
    if (edges.empty() || (only_if_unconstrained && !accepts_any_text(hypothesis))) return false;
    hypothesis.at = edges[0].to;
    hypothesis.count = saturating_increment(hypothesis.count, own.lengths.min(), own.lengths.max());
    return own.lengths.can_end(hypothesis.at, hypothesis.count);
  });
  return table_.intern(with_phase(position, Phase::kString), hypotheses_);
}

State Matcher::follow_string(State state, Position position, unsigned char byte) {
  if (byte == '"') {
    filter_hypotheses(state, [&](const Hypothesis& hypothesis) {
      return shape(hypothesis).text->accepts(hypothesis.at) && hypothesis.count >= shape(hypothesis).lengths.min();
    });
    return finish(position);
  }
  if (byte == '\\') {
    filter_hypotheses(state, [&](const Hypothesis& one) {
      return accepts_range(one, 0, kLastControl) || accepts_range(one, '"', '"') || accepts_range(one, '\\', '\\');
    });
    return table_.intern(with_phase(position, Phase::kEscape), hypotheses_);
  }
  if (byte < 0x80) return byte <= kLastControl ? kDead : add_character(state, position, byte, false);
  const int size = std::countl_one(byte);
  if (size < 2 || size > 4) return kDead;
  position.phase = Phase::kCharacter;
  position.size = position.left = size;
  // Pass the lead byte's payload on as if it were a continuation byte.
  return follow_character(state, position, 0x80 | (byte & (0x7F >> size)));
}

State Matcher::follow_character(State state, Position position, unsigned char byte) {
  constexpr std::array<char32_t, 5> kShortest = {0, 0, 0x80, 0x800, 0x10000};  // below these, a form is overlong
  if ((byte & 0xC0) != 0x80) return kDead;
  position.code = position.code << 6 | (byte & 0x3F);
  if (--position.left == 0) return add_character(state, position, position.code, false);
  const char32_t first = std::max<char32_t>(position.code << 6 * position.left, kShortest[position.size]);
  const char32_t last = ((position.code + 1) << 6 * position.left) - 1;
  filter_hypotheses(state, [&](const Hypothesis& hypothesis) { return accepts_range(hypothesis, first, last); });
  return table_.intern(position, hypotheses_);
}

State Matcher::follow_escape(State state, Position position, unsigned char byte) {
  if (byte == 'u') {
    position.phase = Phase::kHex;
    position.left = 4;
    filter_hypotheses(state, [&](const Hypothesis& hypothesis) { return accepts_range(hypothesis, 0, kLastControl); });
    return table_.intern(position, hypotheses_);
  }
  const std::size_t found = kEscapes.find(static_cast<char>(byte));
  return found == std::string_view::npos ? kDead : add_character(state, position, kEscaped[found], byte == '/');
}

State Matcher::follow_hex(State state, Position position, unsigned char byte) {
  --position.left;
  // A low surrogate's escape starts with 6 bytes left: the backslash, the u and four digits.
  if (position.left >= 4)
    return static_cast<char>(byte) == (position.left == 5 ? '\\' : 'u') ? move(state, position) : kDead;
  if (hex_value(byte) < 0) return kDead;
  position.code = position.code << 4 | hex_value(byte);
  const char32_t first = position.code << 4 * position.left;
  const char32_t last = ((position.code + 1) << 4 * position.left) - 1;
  if (position.phase == Phase::kLowHalf) {
    if (last < kFirstLowSurrogate || first > kLastSurrogate) return kDead;
    // Only strings that accept any text get here, so any character can stand in for the real one.
    return position.left == 0 ? add_character(state, position, kLastCharacter, true) : move(state, position);
  }
  if (first >= kFirstLowSurrogate && last <= kLastSurrogate) return kDead;
  if (position.left > 0) {
    filter_hypotheses(state, [&](const Hypothesis& one) {
      return accepts_any_text(one) || accepts_range(one, first, std::min(last, kLastControl));
    });
    return table_.intern(position, hypotheses_);
  }
  if (first < kFirstSurrogate || first > kLastSurrogate)
    return add_character(state, position, first, first > kLastControl);
  return move(state, {.parent = position.parent, .phase = Phase::kLowHalf, .depth = position.depth, .left = 6});
}

}  // namespace brinco::schema
