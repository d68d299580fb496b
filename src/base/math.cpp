#include "base/math.h"

#include <algorithm>
#include <array>

namespace brinco {
namespace {

constexpr double kLn2High = 0x1.62e42feep-1;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

constexpr auto kInverseFactorials = [] {
  std::array<double, 20> table{1};
  for (int n = 1; n < 20; ++n) table[n] = table[n - 1] / n;
  return table;
}();

double round_to_nearest(double x) { return x + 0x1.8p52 - 0x1.8p52; }

}  // namespace

double exp_f64(double x) {
  if (x < -700) return 0;
  x = std::min(x, 700.0);
  const double exponent = round_to_nearest(x * 1.4426950408889634);
  const double r = x - exponent * kLn2High - exponent * kLn2Low;
  double series = 0;
  for (int n = 13; n >= 0; --n) series = series * r + kInverseFactorials[n];
  return series * std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

double log_f64(double x) {
  // x = m * 2^twos with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
  const std::int64_t exponent =
      (std::bit_cast<std::int64_t>(x) - std::bit_cast<std::int64_t>(0.7071067811865476)) >> 52;
  const auto m = std::bit_cast<double>(std::bit_cast<std::int64_t>(x) - exponent * (std::int64_t{1} << 52));
  const double s = (m - 1) / (m + 1);
  double series = 0;
  for (int n = 21; n >= 1; n -= 2) series = series * (s * s) + 1.0 / n;
  return static_cast<double>(exponent) * kLn2High + (static_cast<double>(exponent) * kLn2Low + 2 * s * series);
}

SinCos sin_cos(double angle) {
  // Multiples of pi/2 are subtracted in three parts. The first two have so few bits that their products are exact.
  const double quarter_turns = round_to_nearest(angle * 0.6366197723675814);
  const double r =
      angle - quarter_turns * 0x1.921fb5p0 - quarter_turns * 0x1.110b46p-26 - quarter_turns * 0x1.1a62633145c07p-54;
  double sin = 0;
  double cos = 0;
  for (int n = 16; n >= 0; n -= 2) {
    sin = kInverseFactorials[n + 1] - sin * (r * r);
    cos = kInverseFactorials[n] - cos * (r * r);
  }
  sin *= r;
  switch (static_cast<std::int64_t>(quarter_turns) & 3) {
    case 0: return {sin, cos};
    case 1: return {cos, -sin};
    case 2: return {-sin, -cos};
    default: return {-cos, sin};
  }
}

}  // namespace brinco
