// The matcher's states. Each gets a number when it first occurs, so that its transitions can be cached.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "schema/number.h"

namespace brinco::schema {

using State = int;
inline constexpr State kDead = -1;

enum class Phase : std::uint8_t {
  kPreamble,  // free text, until ReplyRules::after
  kFreeText,  // free text, until a trigger
  kBefore,    // at the start of a reply that may open with ReplyRules::before
  kResuming,  // within ReplyRules::resume
  kGap,       // white space, before a trigger or an untriggered value
  kOpening,   // inside a trigger that follows a gap
  kClosing,   // the text that must follow a triggered value
  kRoot,
  kArrayStart,
  kArrayComma,
  kAfterItem,
  kObjectStart,
  kObjectComma,
  kAfterKey,
  kAfterColon,
  kAfterMember,
  kWord,  // null, true or false
  kNumber,
  kString,
  kCharacter,  // inside a multi-byte character
  kEscape,
  kHex,       // the digits of \u
  kLowHalf,   // the escape that must follow a high surrogate
  kNotation,  // within a value that is not spelled as JSON
  kDone,
};

// A position in the text in terms of JSON's syntax alone, so it is the same under every hypothesis.
struct Position {
  State parent = kDead;  // the state in which this value or key began
  Phase phase = Phase::kRoot;
  std::uint8_t depth = 0;  // open arrays and objects
  std::uint8_t left = 0;   // bytes left of a character or escape; between values, white space still allowed
  std::uint8_t size = 0;   // bytes of the whole character; between values, 1 once there is white space;
                           // in free text or a gap, 1 once there has been a trigger
  char32_t code = 0;       // the bits of the character so far, the matched length of a word, or a MarkerTrie node
  NumberPrefix number_prefix{};

  bool operator==(const Position&) const = default;
};

// One shape that the innermost value may still turn out to have, and the progress within it.
struct Hypothesis {
  int shape = 0;
  int at = 0;     // the state of a string's automaton, or the index of an object's member
  int count = 0;  // characters, items or members so far; it saturates where no limit depends on it

  bool operator==(const Hypothesis&) const = default;
};

// Interns states. It does not allocate unless it is filled well past the point where needs_compaction() becomes true.
class StateTable {
 public:
  StateTable();

  // Returns the state's number, or kDead if there are no hypotheses.
  State intern(const Position& position, std::span<const Hypothesis> hypotheses);

  // The results are valid until the next intern().
  const Position& position(State state) const { return entries_[state].position; }
  std::span<const Hypothesis> hypotheses(State state) const {
    return std::span(hypotheses_).subspan(entries_[state].first, entries_[state].count);
  }

  bool needs_compaction() const { return entries_.size() > max_entries_ || hypotheses_.size() > max_hypotheses_; }

  // Drops all but these states and their parents, and renumbers them.
  void compact(std::span<State> states);

 private:
  struct Entry {
    Position position;
    std::uint64_t hash;
    int first;  // index of its first hypothesis
    int count;
  };

  std::size_t free_slot(std::uint64_t hash) const;
  State carry_over(State old);

  std::vector<Entry> entries_;
  std::vector<Hypothesis> hypotheses_;
  std::vector<State> slots_;  // a hash table of entries
  std::size_t max_entries_;
  std::size_t max_hypotheses_;
  std::vector<Entry> old_entries_;
  std::vector<Hypothesis> old_hypotheses_;
};

}  // namespace brinco::schema
