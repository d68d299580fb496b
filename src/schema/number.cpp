#include "schema/number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

namespace brinco::schema {
namespace {

using Part = Numeral::Part;

constexpr int kWholeDigits = 19;
constexpr int kFractionDigits = 18;
constexpr int kExponentDigits = 2;  // so that no reader overflows

// From here on only whole numbers are written: a reader would round a fraction, perhaps past a bound.
constexpr Fixed kWholeFrom = kOne * 1'000'000'000'000'000;

// What the last of so many digits after the point counts.
Fixed unit_of(int digits) {
  std::int64_t unit = 1;
  for (int i = digits; i < kFractionDigits; ++i) unit *= 10;
  return unit;
}

// A result that is too large is cut to one that only 0 is a multiple of.
Fixed common_multiple(Fixed a, Fixed b) {
  Fixed divisor = a;
  for (Fixed rest = b; rest != 0;) divisor = std::exchange(rest, divisor % rest);
  return a / divisor > 2 * kLargest / b ? 2 * kLargest : a / divisor * b;
}

// Whether `numbers` has one of this sign with a magnitude from `low` to `high`. There is no negative zero.
bool reaches(const Numbers& numbers, bool negative, Fixed low, Fixed high) {
  const Fixed step = low >= kWholeFrom ? common_multiple(numbers.step, kOne) : numbers.step;
  low = std::max(low, negative ? std::max<Fixed>(1, -numbers.most) : numbers.least);
  high = std::min(high, negative ? -numbers.least : numbers.most);
  return low <= high && high / step * step >= low;
}

bool reaches_any(const Numbers& numbers, bool negative) {
  return reaches(numbers, negative, 0, kWholeFrom - 1) || reaches(numbers, negative, kWholeFrom, kLargest);
}

}  // namespace

Fixed to_fixed(double value, bool round_up) {
  if (value < 0) return -to_fixed(-value, !round_up);
  std::array<char, 400> text{};
  const char* end =
      std::to_chars(text.data(), text.data() + text.size(), std::min(std::abs(value), 2e19), std::chars_format::fixed)
          .ptr;
  const char* at = text.data();
  Fixed result = 0;
  for (; at < end && *at != '.'; ++at) result = result * 10 + (*at - '0');
  if (at < end) ++at;
  for (int i = 0; i < kFractionDigits; ++i) result = result * 10 + (at < end ? *at++ - '0' : 0);
  return result + (round_up && at < end ? 1 : 0);
}

std::optional<Numeral> Numeral::then(unsigned char byte) const {
  Numeral next = *this;
  const auto begin = [&](Part new_part) {
    next.part = new_part;
    next.digits = 0;
    return next;
  };
  if (byte == '-' && part == Part::kNothing) {
    next.negative = true;
    return begin(Part::kSign);
  }
  if (byte == '.' && part == Part::kWhole) return begin(Part::kFraction);
  if ((byte == 'e' || byte == 'E') && part < Part::kMark && digits > 0) return begin(Part::kMark);
  if ((byte == '+' || byte == '-') && part == Part::kMark) return begin(Part::kExponent);
  if (byte < '0' || byte > '9') return std::nullopt;

  ++next.digits;
  if (part >= Part::kMark) {
    if (digits == kExponentDigits) return std::nullopt;
    next.part = Part::kExponent;
  } else if (part == Part::kFraction) {
    if (digits == kFractionDigits) return std::nullopt;
    next.fraction += static_cast<std::uint64_t>(unit_of(next.digits)) * (byte - '0');
  } else {
    if (digits == kWholeDigits || (digits == 1 && whole == 0)) return std::nullopt;
    next.part = Part::kWhole;
    next.whole = whole * 10 + (byte - '0');
  }
  return next;
}

Numbers Numbers::intersect(const Numbers& other) const {
  return {std::max(least, other.least), std::min(most, other.most), common_multiple(step, other.step),
          bounded || other.bounded};
}

bool Numbers::empty() const { return !reaches_any(*this, false) && !reaches_any(*this, true); }

bool Numbers::can_begin_with(const Numeral& numeral) const {
  const Fixed magnitude = numeral.magnitude();
  if (numeral.part == Part::kSign) return reaches_any(*this, true);
  if (numeral.part >= Part::kMark) return !bounded && step == 1;
  if (numeral.part == Part::kFraction) {
    if (step % kOne == 0 || magnitude >= kWholeFrom) return false;
    // Past the first, a digit that could only be a trailing zero is not written.
    if (numeral.digits > 1 && step % unit_of(numeral.digits - 1) == 0) return false;
    return reaches(*this, numeral.negative, magnitude, magnitude + unit_of(numeral.digits) - 1);
  }
  Fixed low = magnitude;
  Fixed width = kOne;
  for (int digits = numeral.digits; digits <= kWholeDigits; ++digits, low *= 10, width *= 10) {
    if (reaches(*this, numeral.negative, low, low + width - 1)) return true;
    if (numeral.whole == 0) break;
  }
  return false;
}

bool Numbers::holds(const Numeral& numeral) const {
  if (numeral.digits == 0) return false;
  return numeral.part == Part::kExponent || reaches(*this, numeral.negative, numeral.magnitude(), numeral.magnitude());
}

}  // namespace brinco::schema
