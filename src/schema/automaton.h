// Sets of strings, as deterministic automata over Unicode characters.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "schema/budget.h"

namespace brinco::schema {

inline constexpr char32_t kLastCharacter = 0x10FFFF;
inline constexpr char32_t kFirstSurrogate = 0xD800;
inline constexpr char32_t kFirstLowSurrogate = 0xDC00;
inline constexpr char32_t kLastSurrogate = 0xDFFF;

// `text` must be valid UTF-8.
std::u32string characters_of(std::string_view text);

// State 0 is the start state. Some states may have no path to an accepting one; LengthLimits::can_end detects that.
class Automaton {
 public:
  static constexpr int kNone = -1;

  struct Edge {
    char32_t first;
    char32_t last;
    int to;
  };

  static Automaton any_text();
  static Automaton one_of(std::vector<std::string> texts, Budget& budget);

  // Add the states in order, each followed by its edges in ascending order. add_edge skips the surrogate range.
  void add_state(bool accepts);
  void add_edge(char32_t first, char32_t last, int to);

  int size() const { return static_cast<int>(accepts_.size()); }
  std::size_t edge_count() const { return edges_.size(); }
  bool accepts(int state) const { return accepts_[state] != 0; }
  std::span<const Edge> edges(int state) const;

  // The edges whose ranges overlap the characters from `first` to `last`.
  std::span<const Edge> edges(int state, char32_t first, char32_t last) const;

  // Whether the state is accepting and loops to itself on every character.
  bool accepts_everything(int state) const;

  bool matches(std::string_view text) const;
  Automaton complement(Budget& budget) const;
  Automaton intersect(const Automaton& other, Budget& budget) const;

 private:
  std::vector<char> accepts_;
  std::vector<int> ends_;  // where each state's edges end in edges_
  std::vector<Edge> edges_;
};

// Limits on the length of an automaton's strings. can_end tells whether a prefix can still be completed within them.
class LengthLimits {
 public:
  static constexpr int kUnlimited = 1 << 30;

  LengthLimits() = default;
  LengthLimits(const Automaton& automaton, int min, int max, Budget& budget);

  int min() const { return min_; }
  int max() const { return max_; }

  // `length` is the number of characters that led to `state`.
  bool can_end(int state, int length) const {
    const std::size_t still_required = length < min_ ? min_ - length : 0;
    const int shortest = shortest_continuation_[still_required * states_ + state];
    return shortest < kUnlimited && length + shortest <= max_;
  }

 private:
  int min_ = 0;
  int max_ = kUnlimited;
  int states_ = 0;
  // Indexed by n, then by state: the length of the shortest accepted continuation that has at least n characters.
  std::vector<int> shortest_continuation_;
};

}  // namespace brinco::schema
