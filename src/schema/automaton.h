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

// State 0 is the start. A state may be a dead end; Lengths tells.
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

  // States are added in order, each followed by its edges in ascending order. Edges leave out the surrogates.
  void add_state(bool accepts);
  void add_edge(char32_t first, char32_t last, int to);

  int size() const { return static_cast<int>(accepts_.size()); }
  std::size_t edge_count() const { return edges_.size(); }
  bool accepts(int state) const { return accepts_[state] != 0; }
  std::span<const Edge> edges(int state) const;

  // The edges that hold a character from `first` to `last`.
  std::span<const Edge> edges(int state, char32_t first, char32_t last) const;

  // Whether every text is accepted from here, by staying here.
  bool takes_anything(int state) const;

  bool matches(std::string_view text) const;
  Automaton complement(Budget& budget) const;
  Automaton intersect(const Automaton& other, Budget& budget) const;

 private:
  std::vector<char> accepts_;
  std::vector<int> ends_;  // of each state's edges
  std::vector<Edge> edges_;
};

// Which beginnings of an automaton's strings can still end within limits on the length.
class Lengths {
 public:
  static constexpr int kUnlimited = 1 << 30;

  Lengths() = default;
  Lengths(const Automaton& automaton, int least, int most, Budget& budget);

  int least() const { return least_; }
  int most() const { return most_; }

  bool can_end(int state, int written) const {
    const int more = fewest_[static_cast<std::size_t>(written < least_ ? least_ - written : 0) * states_ + state];
    return more < kUnlimited && written + more <= most_;
  }

 private:
  int least_ = 0;
  int most_ = kUnlimited;
  int states_ = 0;
  std::vector<int> fewest_;  // by n, then by state: the shortest accepted continuation of at least n characters
};

}  // namespace brinco::schema
