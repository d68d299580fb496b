#include "schema/number.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

namespace brinco::schema {
namespace {

using Part = NumberPrefix::Part;

constexpr int kWholeDigits = 19;
constexpr int kFractionDigits = 18;
constexpr int kExponentDigits = 2;  // so that the number fits a double

// From this magnitude up, only integers are generated. A parser would round a fraction, possibly past a bound.
constexpr Fixed kIntegersOnlyFrom = kOne * 1'000'000'000'000'000;

// The value of one unit in the last of `digits` digits after the point.
Fixed unit_of(int digits) {
  std::int64_t unit = 1;
  for (int i = digits; i < kFractionDigits; ++i) unit *= 10;
  return unit;
}

// The least common multiple. If that is too large, returns a step whose only multiple in range is 0.
Fixed common_multiple(Fixed a, Fixed b) {
  Fixed divisor = a;
  for (Fixed rest = b; rest != 0;) divisor = std::exchange(rest, divisor % rest);
  constexpr Fixed kOutOfRange = 2 * kLargest;
  const Fixed factor = a / divisor;
  return factor > kOutOfRange / b ? kOutOfRange : factor * b;
}

// Whether the set has a number of this sign with a magnitude from `low` to `high`. Negative zero is excluded.
bool has_magnitude_in(const NumberSet& numbers, bool negative, Fixed low, Fixed high) {
  const Fixed step = low >= kIntegersOnlyFrom ? common_multiple(numbers.step, kOne) : numbers.step;
  low = std::max(low, negative ? std::max<Fixed>(1, -numbers.max) : numbers.min);
  high = std::min(high, negative ? -numbers.min : numbers.max);
  return low <= high && high / step * step >= low;
}

bool has_sign(const NumberSet& numbers, bool negative) {
  return has_magnitude_in(numbers, negative, 0, kIntegersOnlyFrom - 1) ||
         has_magnitude_in(numbers, negative, kIntegersOnlyFrom, kLargest);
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

std::optional<NumberPrefix> NumberPrefix::append(unsigned char byte) const {
  NumberPrefix next = *this;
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
  if ((byte == 'e' || byte == 'E') && part < Part::kExponentMark && digits > 0) return begin(Part::kExponentMark);
  if ((byte == '+' || byte == '-') && part == Part::kExponentMark) return begin(Part::kExponent);
  if (byte < '0' || byte > '9') return std::nullopt;

  ++next.digits;
  if (part >= Part::kExponentMark) {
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

NumberSet NumberSet::intersect(const NumberSet& other) const {
  return {std::max(min, other.min), std::min(max, other.max), common_multiple(step, other.step),
          bounded || other.bounded};
}

bool NumberSet::empty() const { return !has_sign(*this, false) && !has_sign(*this, true); }

bool NumberSet::can_begin_with(const NumberPrefix& number_prefix) const {
  const Fixed magnitude = number_prefix.magnitude();
  if (number_prefix.part == Part::kSign) return has_sign(*this, true);
  if (number_prefix.part >= Part::kExponentMark) return !bounded && step == 1;
  if (number_prefix.part == Part::kFraction) {
    if (step % kOne == 0 || magnitude >= kIntegersOnlyFrom) return false;
    // After the first digit of the fraction, forbid digits that could only be trailing zeros.
    if (number_prefix.digits > 1 && step % unit_of(number_prefix.digits - 1) == 0) return false;
    return has_magnitude_in(*this, number_prefix.negative, magnitude, magnitude + unit_of(number_prefix.digits) - 1);
  }
  Fixed low = magnitude;
  Fixed width = kOne;
  for (int digits = number_prefix.digits; digits <= kWholeDigits; ++digits, low *= 10, width *= 10) {
    if (has_magnitude_in(*this, number_prefix.negative, low, low + width - 1)) return true;
    if (number_prefix.whole == 0) break;
  }
  return false;
}

bool NumberSet::contains(const NumberPrefix& number_prefix) const {
  if (number_prefix.digits == 0) return false;
  return number_prefix.part == Part::kExponent ||
         has_magnitude_in(*this, number_prefix.negative, number_prefix.magnitude(), number_prefix.magnitude());
}

}  // namespace brinco::schema
