// The part of the Matcher that handles values in other notations than JSON. The state of such a value has the phase
// kNotation. Its parent is the state of the JSON that the text stands for, and its code is the Translation.
#include <bit>

#include "schema/matcher.h"

namespace brinco::schema {
namespace {

class MatcherSink final : public JsonSink {
 public:
  MatcherSink(Matcher& matcher, State state) : matcher_(matcher), state_(state) {}

  bool put(std::string_view json) override {
    state_ = matcher_.step(state_, json);
    return state_ != kDead;
  }
  bool takes(std::string_view json) override { return matcher_.step(state_, json) != kDead; }
  Position position() const override { return matcher_.position(state_); }

  State state() const { return state_; }

 private:
  Matcher& matcher_;
  State state_;
};

Translation translation_of(const Position& position) { return std::bit_cast<Translation>(position.code); }

}  // namespace

State Matcher::notation_state(State json, const Translation& translation, int root) {
  if (json == kDead) return kDead;
  const Phase phase = position(json).phase;
  const bool value_has_ended = phase < Phase::kRoot || phase == Phase::kDone;
  if (value_has_ended && translation.fixed == 0) return json;
  return text_state({.parent = json, .phase = Phase::kNotation, .code = std::bit_cast<char32_t>(translation)}, root);
}

State Matcher::begin_root(int root) {
  const Notation notation = grammar_.roots[root].notation;
  const State json = text_state({}, root);
  return notation == Notation::kJson ? json : notation_state(step(json, opening_json(notation)), {}, root);
}

State Matcher::follow_notation(State state, Position position, unsigned char byte) {
  Translation translation = translation_of(position);
  MatcherSink json(*this, position.parent);
  if (!schema::translate(notation_of(state), translation, static_cast<char>(byte), json)) return kDead;
  return notation_state(json.state(), translation, root_of(state));
}

bool Matcher::translate(State state, unsigned char byte, JsonSink& json) const {
  Translation translation = translation_of(position(state));
  return schema::translate(notation_of(state), translation, static_cast<char>(byte), json);
}

State Matcher::json_string_state(State state) const {
  const Position& here = position(state);
  return here.phase == Phase::kNotation && translation_of(here).in_plain_text() ? here.parent : state;
}

}  // namespace brinco::schema
