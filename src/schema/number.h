// Sets of JSON numbers, and whether a number that has been begun can still end up in one.
#pragma once

#include <cstdint>
#include <optional>

namespace brinco::schema {

// A count of 10^-18, which holds every number that may be written without an exponent exactly.
using Fixed = __int128;

inline constexpr Fixed kOne = 1'000'000'000'000'000'000;
inline constexpr Fixed kLargest = INT64_MAX * kOne;

// The shortest decimal that reads back as `value`, rounded up or down. Values far beyond kLargest are cut, but stay
// beyond it.
Fixed to_fixed(double value, bool round_up);

// The beginning of a number.
struct Numeral {
  enum class Part : std::uint8_t { kNothing, kSign, kWhole, kFraction, kMark, kExponent };

  // Nothing if JSON or the limits on digits forbid the byte.
  std::optional<Numeral> then(unsigned char byte) const;

  Fixed magnitude() const { return whole * kOne + fraction; }
  bool operator==(const Numeral&) const = default;

  std::uint64_t whole = 0;
  std::uint64_t fraction = 0;  // in the units of Fixed
  Part part = Part::kNothing;
  std::uint8_t digits = 0;  // of this part
  bool negative = false;
};

// The multiples of `step` from `least` to `most`.
struct Numbers {
  Numbers intersect(const Numbers& other) const;
  bool empty() const;

  bool can_begin_with(const Numeral& numeral) const;
  bool holds(const Numeral& numeral) const;

  Fixed least = -kLargest;
  Fixed most = kLargest;
  Fixed step = 1;
  bool bounded = false;  // only a number that nothing bounds may have an exponent
};

}  // namespace brinco::schema
