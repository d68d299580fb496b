// Matches text against a grammar, one byte at a time.
//
// Brackets nest the same way whichever alternative of the schema applies. So a state is a single stack with a set of
// hypotheses at each level, and the number of hypotheses is a sum over the levels, not a product. From every state but
// kDead, the text can be completed to a valid value.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "schema/grammar.h"
#include "schema/notation.h"
#include "schema/states.h"

namespace brinco::schema {

// Not thread-safe. Results never depend on what is cached.
class Matcher {
 public:
  // The grammar must outlive the matcher.
  explicit Matcher(const Grammar& grammar);

  const Grammar& grammar() const { return grammar_; }

  State start();

  State step(State state, unsigned char byte) {
    const std::uint32_t key = static_cast<std::uint32_t>(state) << 8 | byte;
    CachedStep& known = step_cache_[(state * kStride + byte) % kStepCacheSize];
    if (known.key != key) known = {key, follow(state, byte)};
    return known.to;
  }

  // Unlike the overload above, this accepts kDead as `state`.
  State step(State state, std::string_view bytes);

  // The same for a special token, whose spelling may be part of free text or a marker, but of a value only as
  // the quote of its notation.
  State step_special(State state, std::string_view spelling);

  const Position& position(State state) const { return table_.position(state); }

  // Within a trigger, the state of the value that the text could be instead, or kDead. Just before an outermost value,
  // kDead. Otherwise the state itself.
  State value_state(State state) const;

  // In the phase kNotation: gives `json` what the byte stands for. The sink must start at the state's parent.
  bool translate(State state, unsigned char byte, JsonSink& json) const;

  // Within a string of another notation, where plain text stands for itself, the state of the JSON string. Otherwise
  // the state itself.
  State json_string_state(State state) const;

  // Whether the state is at the start of an array whose items must be unique under at least one hypothesis.
  bool starts_unique_array(State state) const;

  // What following one byte from this state costs, roughly.
  std::size_t hypothesis_count(State state) const { return table_.hypotheses(state).size(); }

  // How many hypotheses, members and shapes have been examined so far. Tests bound the cost of a mask by it.
  std::size_t work() const { return work_; }

  // complete: the text is a whole reply. ended: it is complete, and nothing can extend it.
  bool complete(State state) const;
  bool ended(State state);

  // Inside a string: how many arbitrary characters that need no escape may follow. If `exact` is true, no longer run of
  // such characters is legal; otherwise some longer runs may be.
  struct FreeRun {
    int characters = 0;
    bool exact = false;
  };
  FreeRun free_run(State state) const;

  // When needs_compaction() is true, the caller should soon pass the states that it still needs to compact(), which
  // renumbers them in place and frees the rest.
  bool needs_compaction() const { return table_.needs_compaction(); }
  void compact(std::span<State> states);

 private:
  // An entry of a direct-mapped cache of transitions.
  struct CachedStep {
    std::uint32_t key = ~0U;
    State to = kDead;
  };
  struct ChoiceMark {
    std::uint64_t mark = 0;
    bool has_marked_shape = false;
  };
  static constexpr unsigned kStepCacheSize = 1 << 16;
  static constexpr unsigned kStride = 263;  // a prime just above 256, so that consecutive states do not collide

  static constexpr int kLeadingSpace = 3;  // bytes of any white space before an outermost value or a marker

  // Defined in matcher_text.cpp.
  State text_state(const Position& position, int root = 0);
  State begin_body(bool triggered);
  State end_root(int root);
  bool text_is_complete(const Position& position) const;
  State follow_free_text(Position position, unsigned char byte);
  State follow_before(Position position, unsigned char byte);
  State follow_resuming(Position position, unsigned char byte);
  State follow_opening(Position position, unsigned char byte);
  State follow_closing(State state, Position position, unsigned char byte);
  int root_of(State state) const { return table_.hypotheses(state)[0].at; }
  bool may_be_in_value(State state) const;

  // Defined in matcher_notation.cpp.
  State begin_root(int root);
  State notation_state(State json, const Translation& translation, int root);
  State follow_notation(State state, Position position, unsigned char byte);
  Notation notation_of(State state) const { return grammar_.roots[root_of(state)].notation; }

  State follow(State state, unsigned char byte);
  State follow_space(State state, Position position, unsigned char byte);
  State follow_structure(State state, Position position, unsigned char byte, bool spaced);
  State follow_word(State state, Position position, unsigned char byte);
  State follow_number(State state, Position position, unsigned char byte);
  State follow_string(State state, Position position, unsigned char byte);
  State follow_character(State state, Position position, unsigned char byte);
  State follow_escape(State state, Position position, unsigned char byte);
  State follow_hex(State state, Position position, unsigned char byte);

  State begin_value(State state, Position position, unsigned char byte);
  State begin_key(State state, Position position);
  State add_character(State state, Position position, char32_t character, bool only_if_unconstrained);
  bool has_marked_shape(int choice);
  State finish(const Position& position);
  State move(State state, const Position& position);
  template <typename Test>
  void filter_hypotheses(State state, const Test& test);
  void add_hypothesis(int shape, int& open_ended);

  const Shape& shape(const Hypothesis& hypothesis) const { return grammar_.shapes[hypothesis.shape]; }
  bool fits(int choice, int depth) const { return grammar_.choices[choice].depth + depth <= kMaxDepth; }
  int next_choice(const Hypothesis& hypothesis, const Position& position) const;
  template <typename Visit>
  void for_each_next_member(const Hypothesis& hypothesis, int depth, const Visit& visit) const;
  bool can_continue(const Hypothesis& hypothesis, int depth) const;
  bool can_close(const Hypothesis& hypothesis) const;
  bool accepts_any_text(const Hypothesis& hypothesis) const;
  bool accepts_range(const Hypothesis& hypothesis, char32_t first, char32_t last) const;

  const Grammar& grammar_;
  StateTable table_;
  std::vector<CachedStep> step_cache_;
  std::vector<Hypothesis> hypotheses_;    // of the state under construction
  std::vector<std::uint64_t> marks_;      // a set of shapes: a shape is in it if its entry equals mark_
  std::vector<ChoiceMark> choice_marks_;  // the choices that have been examined since mark_ last changed
  std::uint64_t mark_ = 0;
  mutable std::size_t work_ = 0;
};

}  // namespace brinco::schema
