// The states of a matcher, numbered as they turn up, so that what follows one is worked out only once.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "schema/number.h"

namespace brinco::schema {

using State = int;
inline constexpr State kDead = -1;

enum class Phase : std::uint8_t {
  kPreamble,  // free text, until the marker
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
  kCharacter,  // within one of several bytes
  kEscape,
  kHex,      // the digits of \u
  kLowHalf,  // the escape that must follow a high surrogate
  kDone,
};

// What JSON's own syntax says of a place in the text. It is the same under every reading of the schema.
struct Place {
  State parent = kDead;  // where the text stood when this value or key began
  Phase phase = Phase::kRoot;
  std::uint8_t depth = 0;  // open arrays and objects
  std::uint8_t left = 0;   // bytes until the character or escape is whole; between values, white space still allowed
  std::uint8_t size = 0;   // bytes of the whole character; between values, 1 once there is white space
  char32_t code = 0;       // the character so far; how much of a word or of the marker has been written
  Numeral numeral{};

  bool operator==(const Place&) const = default;
};

// One shape that the innermost value may still have.
struct Reading {
  int shape = 0;
  int at = 0;     // a string's state, or an object's member
  int count = 0;  // of characters, items or members, as far as it matters

  bool operator==(const Reading&) const = default;
};

// Allocates nothing unless it is filled well past crowded().
class StateTable {
 public:
  StateTable();

  // kDead if there is no reading.
  State intern(const Place& place, std::span<const Reading> readings);

  // These last until the next intern().
  const Place& place(State state) const { return entries_[state].place; }
  std::span<const Reading> readings(State state) const {
    return std::span(readings_).subspan(entries_[state].first, entries_[state].count);
  }

  bool crowded() const { return entries_.size() > most_entries_ || readings_.size() > most_readings_; }

  // Drops all but these states and their parents, and renumbers them.
  void keep_only(std::span<State> states);

 private:
  struct Entry {
    Place place;
    std::uint64_t hash;
    int first;  // of its readings
    int count;
  };

  std::size_t free_slot(std::uint64_t hash) const;
  State carry_over(State old);

  std::vector<Entry> entries_;
  std::vector<Reading> readings_;
  std::vector<State> slots_;  // a hash table of entries
  std::size_t most_entries_;
  std::size_t most_readings_;
  std::vector<Entry> old_entries_;
  std::vector<Reading> old_readings_;
};

}  // namespace brinco::schema
