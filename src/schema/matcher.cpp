#include "schema/matcher.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace brinco::schema {
namespace {

// White space is one space, or a line break and an indent of so much for each level.
constexpr int kIndentPerLevel = 4;
constexpr int kLeadingSpace = 3;  // bytes of any white space before the reply's value

constexpr std::array<std::string_view, 3> kWords = {"null", "true", "false"};
constexpr std::string_view kEscapes = "\"\\bfnrt/";
constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t/";
constexpr char32_t kLastControl = 0x1F;

// Readings of the states that have no shape.
constexpr std::array<Reading, 1> kOutside{};

int hex_value(unsigned char byte) {
  if (byte >= '0' && byte <= '9') return byte - '0';
  const int letter = (byte | 0x20) - 'a';
  return letter >= 0 && letter < 6 ? letter + 10 : -1;
}

Place with_phase(const Place& place, Phase phase) { return {place.parent, phase, place.depth}; }

// Counting stops where no limit can tell the difference, so that states repeat.
int count_on(int count, int least, int most) {
  return most == Lengths::kUnlimited ? std::min(count + 1, least) : count + 1;
}

}  // namespace

Matcher::Matcher(const Grammar& grammar, std::string marker)
    : grammar_(grammar),
      marker_(std::move(marker)),
      fallbacks_(marker_.size()),
      steps_(kSteps),
      marks_(grammar.shapes.size()) {
  readings_.reserve(kMaxShapes);
  for (std::size_t length = 2; length < marker_.size(); ++length) {
    int shorter = fallbacks_[length - 1];
    while (shorter > 0 && marker_[shorter] != marker_[length - 1]) shorter = fallbacks_[shorter];
    fallbacks_[length] = shorter + (marker_[shorter] == marker_[length - 1] ? 1 : 0);
  }
}

State Matcher::start() { return table_.intern({.phase = marker_.empty() ? Phase::kRoot : Phase::kPreamble}, kOutside); }

State Matcher::step(State state, std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size() && state != kDead; ++at) {
    state = step(state, static_cast<unsigned char>(bytes[at]));
  }
  return state;
}

void Matcher::keep_only(std::span<State> states) {
  table_.keep_only(states);
  std::fill(steps_.begin(), steps_.end(), Step{});
}

bool Matcher::complete(State state) const {
  const Place& here = place(state);
  if (here.phase != Phase::kNumber || here.depth > 0) return here.phase == Phase::kDone;
  return std::ranges::any_of(table_.readings(state),
                             [&](const Reading& one) { return shape(one).numbers.holds(here.numeral); });
}

bool Matcher::ended(State state) {
  const auto goes_on = [&](char byte) { return step(state, static_cast<unsigned char>(byte)) != kDead; };
  return complete(state) && std::ranges::none_of(std::string_view("0123456789.e"), goes_on);
}

Matcher::Room Matcher::room(State state) const {
  Room room{.exact = place(state).phase == Phase::kString};
  if (!room.exact) return room;
  for (const Reading& reading : table_.readings(state)) {
    if (is_free(reading)) {
      room.characters = std::max(room.characters, shape(reading).lengths.most() - reading.count);
    } else {
      room.exact = false;
    }
  }
  return room;
}

template <typename Test>
void Matcher::select(State state, const Test& test) {
  readings_.clear();
  for (Reading reading : table_.readings(state)) {
    if (test(reading)) readings_.push_back(reading);  // which the test may have changed
  }
}

State Matcher::move(State state, const Place& place) {
  select(state, [](const Reading&) { return true; });
  return table_.intern(place, readings_);
}

State Matcher::follow(State state, unsigned char byte) {
  const Place here = place(state);
  switch (here.phase) {
    case Phase::kPreamble: return follow_preamble(here, byte);
    case Phase::kWord: return follow_word(state, here, byte);
    case Phase::kNumber: return follow_number(state, here, byte);
    case Phase::kString: return follow_string(state, here, byte);
    case Phase::kCharacter: return follow_character(state, here, byte);
    case Phase::kEscape: return follow_escape(state, here, byte);
    case Phase::kHex:
    case Phase::kLowHalf: return follow_hex(state, here, byte);
    case Phase::kDone: return kDead;
    default:
      if (byte == ' ' || byte == '\n' || byte == '\t') return follow_space(state, here, byte);
      return follow_structure(state, with_phase(here, here.phase), byte, here.size > 0);
  }
}

State Matcher::follow_preamble(Place place, unsigned char byte) {
  const auto continues = [&] { return marker_[place.code] == static_cast<char>(byte); };
  while (place.code > 0 && !continues()) place.code = fallbacks_[place.code];
  if (continues()) ++place.code;
  return table_.intern(place.code == marker_.size() ? Place{} : place, kOutside);
}

State Matcher::follow_space(State state, Place place, unsigned char byte) {
  const bool line_break = byte == '\n';
  if (place.size > 0) {
    if (place.left == 0 || (line_break && place.phase != Phase::kRoot)) return kDead;
    --place.left;
  } else if (place.phase == Phase::kRoot) {
    place.left = kLeadingSpace - 1;
  } else if (place.phase == Phase::kAfterKey || byte == '\t' || (line_break && place.phase == Phase::kAfterColon)) {
    return kDead;
  } else if (line_break) {
    place.left = std::min(kIndentPerLevel * place.depth, 255);
  }
  place.size = 1;
  // No comma follows white space, so here it promises the closing bracket.
  const bool closing = place.phase == Phase::kAfterItem || place.phase == Phase::kAfterMember;
  select(state, [&](const Reading& reading) { return !closing || can_close(reading); });
  return table_.intern(place, readings_);
}

template <typename Visit>
void Matcher::each_next_member(const Reading& reading, int depth, const Visit& visit) const {
  const Shape& object = shape(reading);
  for (int m = reading.at; m < std::ssize(object.members); ++m) {
    const Member& member = object.members[m];
    const bool room = member.required || reading.count + member.required_left < object.count.most;
    if (member.written && room && fits(member.value, depth)) visit(m, member);
    if (member.required) break;
  }
}

bool Matcher::can_go_on(const Reading& reading, int depth) const {
  const Shape& own = shape(reading);
  if (own.kind == Kind::kArray) return reading.count < own.count.most && fits(own.item(reading.count), depth);
  bool any = false;
  each_next_member(reading, depth, [&](int, const Member&) { any = true; });
  return any;
}

bool Matcher::can_close(const Reading& reading) const {
  const Shape& own = shape(reading);
  return reading.count >= own.count.least && (reading.at >= own.named || own.members[reading.at].required_left == 0);
}

State Matcher::follow_structure(State state, Place place, unsigned char byte, bool spaced) {
  const Phase phase = place.phase;
  const bool in_array = phase == Phase::kArrayStart || phase == Phase::kAfterItem;
  const bool in_object = phase == Phase::kObjectStart || phase == Phase::kAfterMember;
  if ((in_array && byte == ']') || (in_object && byte == '}')) {
    select(state, [&](const Reading& reading) { return can_close(reading); });
    return finish(place);
  }
  if (phase == Phase::kAfterItem || phase == Phase::kAfterMember) {
    if (byte != ',' || spaced) return kDead;
    select(state, [&](const Reading& reading) { return can_go_on(reading, place.depth); });
    return table_.intern(with_phase(place, in_array ? Phase::kArrayComma : Phase::kObjectComma), readings_);
  }
  if (phase == Phase::kAfterKey) return byte == ':' ? move(state, with_phase(place, Phase::kAfterColon)) : kDead;
  if (phase == Phase::kObjectStart || phase == Phase::kObjectComma)
    return byte == '"' ? begin_key(state, place) : kDead;
  return begin_value(state, place, byte);
}

// Past the limits a reading is left out, which narrows the reply and keeps it valid.
void Matcher::offer(int shape, int& open_strings) {
  if (std::exchange(marks_[shape], mark_) == mark_ || readings_.size() == kMaxShapes) return;
  const Shape& offered = grammar_.shapes[shape];
  if (offered.kind == Kind::kString && !offered.listed && ++open_strings > kMaxOpenStrings) return;
  readings_.push_back({shape});
}

State Matcher::begin_key(State state, Place place) {
  const State parent = move(state, place);
  ++mark_;
  readings_.clear();
  int open_strings = 0;
  for (const Reading& reading : table_.readings(parent)) {
    each_next_member(reading, place.depth, [&](int, const Member& member) { offer(member.key, open_strings); });
  }
  return table_.intern({parent, Phase::kString, place.depth}, readings_);
}

// Or -1 if an array is full.
int Matcher::next_choice(const Reading& reading, const Place& place) const {
  if (place.phase == Phase::kRoot) return 0;
  if (place.phase == Phase::kAfterColon) return shape(reading).members[reading.at].value;
  return can_go_on(reading, place.depth) ? shape(reading).item(reading.count) : -1;
}

State Matcher::begin_value(State state, Place place, unsigned char byte) {
  // In the order of Kind; a number has more first bytes than this one.
  constexpr std::string_view kFirstBytes = "ntf-\"[{";
  constexpr std::array kPhases = {Phase::kWord,   Phase::kWord,       Phase::kWord,       Phase::kNumber,
                                  Phase::kString, Phase::kArrayStart, Phase::kObjectStart};
  const std::size_t index = kFirstBytes.find(byte >= '0' && byte <= '9' ? '-' : static_cast<char>(byte));
  if (index == std::string_view::npos) return kDead;
  const auto kind = static_cast<Kind>(index);
  Place inner{move(state, place), kPhases[index], place.depth};
  if (kind >= Kind::kArray) ++inner.depth;
  if (inner.phase == Phase::kWord) inner.code = 1;
  if (kind == Kind::kNumber) inner.numeral = Numeral{}.then(byte).value_or(Numeral{});

  ++mark_;
  readings_.clear();
  int open_strings = 0;
  int last_choice = -1;
  for (const Reading& reading : table_.readings(inner.parent)) {
    const int choice = next_choice(reading, place);
    if (choice < 0 || choice == std::exchange(last_choice, choice)) continue;
    for (const int number : grammar_.choices[choice].shapes) {
      const Shape& one = grammar_.shapes[number];
      if (one.kind != kind || one.depth + place.depth > kMaxDepth) continue;
      if (kind != Kind::kNumber || one.numbers.can_begin_with(inner.numeral)) offer(number, open_strings);
    }
  }
  return table_.intern(inner, readings_);
}

// Ends a value or key that has the shapes in readings_, and goes back to what holds it.
State Matcher::finish(const Place& place) {
  if (readings_.empty()) return kDead;
  ++mark_;
  for (const Reading& reading : readings_) marks_[reading.shape] = mark_;
  const auto marked = [&](int number) { return marks_[number] == mark_; };
  const Place outer = table_.place(place.parent);
  if (outer.phase == Phase::kRoot) return table_.intern({.phase = Phase::kDone}, kOutside);

  if (outer.phase == Phase::kObjectStart || outer.phase == Phase::kObjectComma) {
    select(place.parent, [&](Reading& reading) {
      int found = -1;
      each_next_member(reading, outer.depth,
                       [&](int m, const Member& member) { found = marked(member.key) ? m : found; });
      reading.at = found;
      return found >= 0;
    });
    return table_.intern(with_phase(outer, Phase::kAfterKey), readings_);
  }
  select(place.parent, [&](Reading& reading) {
    const int choice = next_choice(reading, outer);
    if (choice < 0 || std::ranges::none_of(grammar_.choices[choice].shapes, marked)) return false;
    const Shape& own = shape(reading);
    reading.at = std::min(reading.at + 1, own.named);
    reading.count = count_on(reading.count, std::max<int>(own.count.least, std::ssize(own.prefix)), own.count.most);
    return true;
  });
  return table_.intern(with_phase(outer, outer.phase == Phase::kAfterColon ? Phase::kAfterMember : Phase::kAfterItem),
                       readings_);
}

State Matcher::follow_word(State state, Place place, unsigned char byte) {
  const std::string_view word = kWords[static_cast<int>(shape(table_.readings(state)[0]).kind)];
  if (word[place.code++] != static_cast<char>(byte)) return kDead;
  select(state, [](const Reading&) { return true; });
  return place.code == word.size() ? finish(place) : table_.intern(place, readings_);
}

State Matcher::follow_number(State state, Place place, unsigned char byte) {
  if (const std::optional<Numeral> longer = place.numeral.then(byte)) {
    place.numeral = *longer;
    select(state, [&](const Reading& reading) { return shape(reading).numbers.can_begin_with(place.numeral); });
    return table_.intern(place, readings_);
  }
  if (std::string_view(",]} \n").find(static_cast<char>(byte)) == std::string_view::npos) return kDead;
  select(state, [&](const Reading& reading) { return shape(reading).numbers.holds(place.numeral); });
  const State after = finish(place);
  // A reply that is only a number needs a way to end when there is no EOS.
  if (place.depth == 0) return byte == ' ' || byte == '\n' ? after : kDead;
  return after == kDead ? kDead : follow(after, byte);
}

// Only a string that may go on in any way has escapes that it does not need. Elsewhere a text has one spelling, so
// that it can be guessed.
bool Matcher::is_free(const Reading& reading) const { return shape(reading).text->takes_anything(reading.at); }

bool Matcher::takes(const Reading& reading, char32_t first, char32_t last) const {
  const Shape& own = shape(reading);
  const auto viable = [&](const Automaton::Edge& edge) { return own.lengths.can_end(edge.to, reading.count + 1); };
  return first <= last && std::ranges::any_of(own.text->edges(reading.at, first, last), viable);
}

State Matcher::add_character(State state, Place place, char32_t character, bool free_only) {
  select(state, [&](Reading& reading) {
    const Shape& own = shape(reading);
    const auto edges = own.text->edges(reading.at, character, character);
    if (edges.empty() || (free_only && !is_free(reading))) return false;
    reading.at = edges[0].to;
    reading.count = count_on(reading.count, own.lengths.least(), own.lengths.most());
    return own.lengths.can_end(reading.at, reading.count);
  });
  return table_.intern(with_phase(place, Phase::kString), readings_);
}

State Matcher::follow_string(State state, Place place, unsigned char byte) {
  if (byte == '"') {
    select(state, [&](const Reading& reading) {
      return shape(reading).text->accepts(reading.at) && reading.count >= shape(reading).lengths.least();
    });
    return finish(place);
  }
  if (byte == '\\') {
    select(state, [&](const Reading& one) {
      return takes(one, 0, kLastControl) || takes(one, '"', '"') || takes(one, '\\', '\\');
    });
    return table_.intern(with_phase(place, Phase::kEscape), readings_);
  }
  if (byte < 0x80) return byte <= kLastControl ? kDead : add_character(state, place, byte, false);
  const int size = std::countl_one(byte);
  if (size < 2 || size > 4) return kDead;
  place.phase = Phase::kCharacter;
  place.size = place.left = size;
  // The first byte's bits are added as those of any other.
  return follow_character(state, place, 0x80 | (byte & (0x7F >> size)));
}

State Matcher::follow_character(State state, Place place, unsigned char byte) {
  constexpr std::array<char32_t, 5> kShortest = {0, 0, 0x80, 0x800, 0x10000};  // below these, a form is overlong
  if ((byte & 0xC0) != 0x80) return kDead;
  place.code = place.code << 6 | (byte & 0x3F);
  if (--place.left == 0) return add_character(state, place, place.code, false);
  const char32_t first = std::max<char32_t>(place.code << 6 * place.left, kShortest[place.size]);
  const char32_t last = ((place.code + 1) << 6 * place.left) - 1;
  select(state, [&](const Reading& reading) { return takes(reading, first, last); });
  return table_.intern(place, readings_);
}

State Matcher::follow_escape(State state, Place place, unsigned char byte) {
  if (byte == 'u') {
    place.phase = Phase::kHex;
    place.left = 4;
    select(state, [&](const Reading& reading) { return takes(reading, 0, kLastControl); });
    return table_.intern(place, readings_);
  }
  const std::size_t found = kEscapes.find(static_cast<char>(byte));
  return found == std::string_view::npos ? kDead : add_character(state, place, kEscaped[found], byte == '/');
}

State Matcher::follow_hex(State state, Place place, unsigned char byte) {
  --place.left;
  if (place.left >= 4) return static_cast<char>(byte) == (place.left == 5 ? '\\' : 'u') ? move(state, place) : kDead;
  if (hex_value(byte) < 0) return kDead;
  place.code = place.code << 4 | hex_value(byte);
  const char32_t first = place.code << 4 * place.left;
  const char32_t last = ((place.code + 1) << 4 * place.left) - 1;
  if (place.phase == Phase::kLowHalf) {
    if (last < kFirstLowSurrogate || first > kLastSurrogate) return kDead;
    // Only free strings are left, to which all characters are alike.
    return place.left == 0 ? add_character(state, place, kLastCharacter, true) : move(state, place);
  }
  if (first >= kFirstLowSurrogate && last <= kLastSurrogate) return kDead;
  if (place.left > 0) {
    select(state, [&](const Reading& one) { return is_free(one) || takes(one, first, std::min(last, kLastControl)); });
    return table_.intern(place, readings_);
  }
  if (first < kFirstSurrogate || first > kLastSurrogate)
    return add_character(state, place, first, first > kLastControl);
  return move(state, {.parent = place.parent, .phase = Phase::kLowHalf, .depth = place.depth, .left = 6});
}

}  // namespace brinco::schema
