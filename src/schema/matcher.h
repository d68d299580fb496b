// Follows a text through a grammar, a byte at a time.
//
// JSON's brackets nest alike under every reading of a schema, so a state is one stack, with a set of readings at each
// level. Alternatives add up, and never multiply with depth. Every state but kDead can be completed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "schema/grammar.h"
#include "schema/states.h"

namespace brinco::schema {

// One thread at a time. What it answers never depends on what it has cached.
class Matcher {
 public:
  // The text is free until it has held `marker`, if there is one. The grammar must outlive this.
  Matcher(const Grammar& grammar, std::string marker);

  State start();

  State step(State state, unsigned char byte) {
    const std::uint32_t key = static_cast<std::uint32_t>(state) << 8 | byte;
    Step& known = steps_[(state * kStride + byte) % kSteps];
    if (known.key != key) known = {key, follow(state, byte)};
    return known.to;
  }

  // Takes kDead too.
  State step(State state, std::string_view bytes);

  const Place& place(State state) const { return table_.place(state); }

  // Whether the text is a whole value, and whether nothing more can be added to that value.
  bool complete(State state) const;
  bool ended(State state);

  // Within a string: how many characters may follow that need no escape, whichever they are. `exact` is whether no
  // other run of such characters may.
  struct Room {
    int characters = 0;
    bool exact = false;
  };
  Room room(State state) const;

  // Once it is crowded, the caller should soon name the states that it still needs. They get new numbers.
  bool crowded() const { return table_.crowded(); }
  void keep_only(std::span<State> states);

 private:
  struct Step {
    std::uint32_t key = ~0U;
    State to = kDead;
  };
  static constexpr unsigned kSteps = 1 << 16;
  static constexpr unsigned kStride = 263;

  State follow(State state, unsigned char byte);
  State follow_preamble(Place place, unsigned char byte);
  State follow_space(State state, Place place, unsigned char byte);
  State follow_structure(State state, Place place, unsigned char byte, bool spaced);
  State follow_word(State state, Place place, unsigned char byte);
  State follow_number(State state, Place place, unsigned char byte);
  State follow_string(State state, Place place, unsigned char byte);
  State follow_character(State state, Place place, unsigned char byte);
  State follow_escape(State state, Place place, unsigned char byte);
  State follow_hex(State state, Place place, unsigned char byte);

  State begin_value(State state, Place place, unsigned char byte);
  State begin_key(State state, Place place);
  State add_character(State state, Place place, char32_t character, bool free_only);
  State finish(const Place& place);
  State move(State state, const Place& place);
  template <typename Test>
  void select(State state, const Test& test);
  void offer(int shape, int& open_strings);

  const Shape& shape(const Reading& reading) const { return grammar_.shapes[reading.shape]; }
  bool fits(int choice, int depth) const { return grammar_.choices[choice].depth + depth <= kMaxDepth; }
  int next_choice(const Reading& reading, const Place& place) const;
  template <typename Visit>
  void each_next_member(const Reading& reading, int depth, const Visit& visit) const;
  bool can_go_on(const Reading& reading, int depth) const;
  bool can_close(const Reading& reading) const;
  bool is_free(const Reading& reading) const;
  bool takes(const Reading& reading, char32_t first, char32_t last) const;

  const Grammar& grammar_;
  std::string marker_;
  std::vector<int> fallbacks_;  // for each length of the marker that was matched, the next shorter one that is too
  StateTable table_;
  std::vector<Step> steps_;
  std::vector<Reading> readings_;     // of the state being made
  std::vector<std::uint64_t> marks_;  // of each shape; it is marked if this equals mark_
  std::uint64_t mark_ = 0;
};

}  // namespace brinco::schema
