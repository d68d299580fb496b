// Sets of JSON numbers, and a test of whether a partly written number can still be completed to a member.
#pragma once

#include <cstdint>
#include <optional>

namespace brinco::schema {

// A fixed-point number in units of 10^-18. It represents exactly every number that may be generated without an
// exponent.
using Fixed = __int128;

inline constexpr Fixed kOne = 1'000'000'000'000'000'000;
inline constexpr Fixed kLargest = INT64_MAX * kOne;

// Converts the shortest decimal that reads back as `value`, rounding up or down. Values far beyond kLargest are
// clamped, but stay beyond it.
Fixed to_fixed(double value, bool round_up);

// The part of a number that has been written so far.
struct NumberPrefix {
  enum class Part : std::uint8_t { kNothing, kSign, kWhole, kFraction, kExponentMark, kExponent };

  // The prefix with `byte` appended, or nothing if JSON's syntax or the limits on digits forbid that.
  std::optional<NumberPrefix> append(unsigned char byte) const;

  Fixed magnitude() const { return whole * kOne + fraction; }
  bool operator==(const NumberPrefix&) const = default;

  std::uint64_t whole = 0;
  std::uint64_t fraction = 0;  // in the units of Fixed
  Part part = Part::kNothing;
  std::uint8_t digits = 0;  // of this part
  bool negative = false;
};

// The multiples of `step` from `min` to `max`.
struct NumberSet {
  NumberSet intersect(const NumberSet& other) const;
  bool empty() const;

  bool can_begin_with(const NumberPrefix& number_prefix) const;
  bool contains(const NumberPrefix& number_prefix) const;

  Fixed min = -kLargest;
  Fixed max = kLargest;
  Fixed step = 1;
  bool bounded = false;  // an exponent is allowed only if this is false
};

}  // namespace brinco::schema
