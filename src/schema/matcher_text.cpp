// The part of the Matcher that handles the text around JSON values: markers, free text and white space.
#include <array>

#include "schema/matcher.h"

namespace brinco::schema {
namespace {

bool is_blank(unsigned char byte) { return byte == ' ' || byte == '\n' || byte == '\t'; }

}  // namespace

// A state without hypotheses would be dead, so states outside any value have one. It names a Grammar::Root.
State Matcher::text_state(const Position& position, int root) {
  return table_.intern(position, std::array{Hypothesis{.at = root}});
}

State Matcher::start() {
  if (grammar_.after.empty()) return begin_body(false);
  if (grammar_.before.empty()) return text_state({.phase = Phase::kPreamble});
  return text_state({.parent = begin_body(false), .phase = Phase::kBefore});
}

// The state after the preamble, or after a triggered value.
State Matcher::begin_body(bool triggered) {
  if (triggered && grammar_.single) return text_state({.phase = Phase::kDone});
  if (grammar_.triggers.empty() && !grammar_.free_text) return text_state({}, grammar_.untriggered_root);
  const Phase phase = grammar_.free_text ? Phase::kFreeText : Phase::kGap;
  return text_state({.phase = phase, .size = static_cast<std::uint8_t>(triggered ? 1 : 0)});
}

State Matcher::end_root(int root) {
  if (root == grammar_.untriggered_root) return text_state({.phase = Phase::kDone});
  return grammar_.roots[root].close.empty() ? begin_body(true) : text_state({.phase = Phase::kClosing}, root);
}

bool Matcher::text_is_complete(const Position& position) const {
  const bool triggered = position.size > 0;
  if (position.phase == Phase::kFreeText) return triggered || !grammar_.required;
  return position.phase == Phase::kGap && triggered;
}

State Matcher::follow_free_text(Position position, unsigned char byte) {
  const bool in_preamble = position.phase == Phase::kPreamble;
  const MarkerTrie& markers = in_preamble ? grammar_.after : grammar_.triggers;
  const int node = markers.search(static_cast<int>(position.code), byte);
  if (const int marker = markers.found(node); marker != MarkerTrie::kNone) {
    if (!in_preamble) return begin_root(grammar_.triggered_roots[marker]);
    if (marker > 0) return step(begin_body(false), grammar_.interrupt);
    return grammar_.resume.empty() ? begin_body(false) : text_state({.phase = Phase::kResuming});
  }
  position.code = node;
  return text_state(position);
}

// While the text may still be the marker, `parent` follows the reply that does without it.
State Matcher::follow_before(Position position, unsigned char byte) {
  if (position.parent != kDead) position.parent = step(position.parent, byte);
  if (grammar_.before[position.code] == static_cast<char>(byte)) {
    return text_state(++position.code == grammar_.before.size() ? Position{.phase = Phase::kPreamble} : position);
  }
  const bool is_leading_space = position.code == 0 && is_blank(byte) && position.parent != kDead;
  return is_leading_space ? text_state(position) : position.parent;
}

State Matcher::follow_resuming(Position position, unsigned char byte) {
  if (grammar_.resume[position.code] != static_cast<char>(byte)) return kDead;
  return ++position.code == grammar_.resume.size() ? begin_body(false) : text_state(position);
}

// Text such as "[" may begin both a trigger and an untriggered value. While it does, `parent` follows the value.
State Matcher::follow_opening(Position position, unsigned char byte) {
  const int node = grammar_.triggers.extend(static_cast<int>(position.code), byte);
  State as_value = position.parent;
  if (position.phase == Phase::kGap) {
    if (node == MarkerTrie::kNone && is_blank(byte))
      return ++position.left > kLeadingSpace ? kDead : text_state(position);
    if (position.size == 0 && grammar_.untriggered_root >= 0) as_value = text_state({}, grammar_.untriggered_root);
  }
  if (as_value != kDead) as_value = follow(as_value, byte);
  if (node == MarkerTrie::kNone) return as_value;
  if (const int marker = grammar_.triggers.found(node); marker != MarkerTrie::kNone) {
    return begin_root(grammar_.triggered_roots[marker]);
  }
  return text_state({.parent = as_value, .phase = Phase::kOpening, .code = static_cast<char32_t>(node)});
}

State Matcher::follow_closing(State state, Position position, unsigned char byte) {
  const int root = root_of(state);
  const std::string& close = grammar_.roots[root].close;
  if (close[position.code] == static_cast<char>(byte)) {
    position.left = 0;
    return ++position.code == close.size() ? begin_body(true) : text_state(position, root);
  }
  const bool may_be_spaced = position.code == 0 && !is_blank(close[0]) && position.left < kLeadingSpace;
  ++position.left;
  return may_be_spaced && is_blank(byte) ? text_state(position, root) : kDead;
}

State Matcher::value_state(State state) const {
  const Position& here = position(state);
  if (here.phase == Phase::kBefore) return here.parent == kDead ? kDead : value_state(here.parent);
  if (here.phase == Phase::kOpening) return here.parent;
  return here.phase == Phase::kRoot ? kDead : state;
}

// After a special token that began outside any value. If it ended a trigger, the value has no text yet.
bool Matcher::may_be_in_value(State state) const {
  const Position& here = position(state);
  if (here.parent == kDead || here.phase == Phase::kNotation) return false;
  return here.phase != Phase::kBefore || may_be_in_value(here.parent);
}

State Matcher::step_special(State state, std::string_view spelling) {
  if (position(state).phase == Phase::kNotation) {
    return !spelling.empty() && spelling == special_quote(notation_of(state)) ? step(state, spelling) : kDead;
  }
  for (const char byte : spelling) {
    if (state == kDead || position(state).phase >= Phase::kRoot) return kDead;
    state = step(state, static_cast<unsigned char>(byte));
  }
  if (state == kDead) return kDead;
  return may_be_in_value(state) || (spelling.empty() && position(state).phase > Phase::kFreeText) ? kDead : state;
}

}  // namespace brinco::schema
