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

double nearest(double x) { return x + 0x1.8p52 - 0x1.8p52; }

}  // namespace

double exp_f64(double x) {
  if (x < -700) return 0;
  x = std::min(x, 700.0);
  const double twos = nearest(x * 1.4426950408889634);
  const double r = x - twos * kLn2High - twos * kLn2Low;
  double series = 0;
  for (int n = 13; n >= 0; --n) series = series * r + kInverseFactorials[n];
  return series * std::bit_cast<double>(static_cast<std::uint64_t>(twos + 1023) << 52);
}

double log_f64(double x) {
  // x = m * 2^twos with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
  const std::int64_t twos = (std::bit_cast<std::int64_t>(x) - std::bit_cast<std::int64_t>(0.7071067811865476)) >> 52;
  const auto m = std::bit_cast<double>(std::bit_cast<std::int64_t>(x) - twos * (std::int64_t{1} << 52));
  const double s = (m - 1) / (m + 1);
  double series = 0;
  for (int n = 21; n >= 1; n -= 2) series = series * (s * s) + 1.0 / n;
  return static_cast<double>(twos) * kLn2High + (static_cast<double>(twos) * kLn2Low + 2 * s * series);
}

SinCos sin_cos(double angle) {
  // pi/2 in three parts, the first two short enough that their products are exact.
  const double quarters = nearest(angle * 0.6366197723675814);
  const double r = angle - quarters * 0x1.921fb5p0 - quarters * 0x1.110b46p-26 - quarters * 0x1.1a62633145c07p-54;
  double sin = 0;
  double cos = 0;
  for (int n = 16; n >= 0; n -= 2) {
    sin = kInverseFactorials[n + 1] - sin * (r * r);
    cos = kInverseFactorials[n] - cos * (r * r);
  }
  sin *= r;
  switch (static_cast<std::int64_t>(quarters) & 3) {
    case 0: return {sin, cos};
    case 1: return {cos, -sin};
    case 2: return {-sin, -cos};
    default: return {-cos, sin};
  }
}

}  // namespace brinco
