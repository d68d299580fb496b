// Elementary functions built from +, -, * and / alone. They give the same bits on every system, which the C library's
// functions do not.
#pragma once

#include <bit>
#include <cstdint>

namespace brinco {

// Adding this to a float below 2^22 rounds it to a whole number (ties to even) and leaves that in the low bits.
inline constexpr float kRoundingShift = 0x1.8p23F;

// e^x within 2 ulp, for a float or a compiler vector of floats (`Bits` is the matching unsigned type). Below -64 the
// result is 0, which keeps slow subnormals out of softmax; above 88 it stays at e^88.
template <typename Float = float, typename Bits = std::uint32_t>
[[gnu::always_inline]] constexpr Float exp_f32(Float x) {
  const Float zero{};
  const Float clamped = x < -64.0F ? zero - 64.0F : (x > 88.0F ? zero + 88.0F : x);
  // e^x = 2^exponent * e^r, where exponent = round(x / ln 2), and a Taylor series gives e^r.
  const Float shifted = clamped * 1.44269504F + kRoundingShift;
  const Float exponent = shifted - kRoundingShift;
  // Ln 2 is subtracted in two parts, so that the first product is exact.
  const Float r = clamped - exponent * 0.693359375F + exponent * 2.12194440e-4F;
  const Float square = r * r;
  const Float high = (r * (1.0F / 5040) + 1.0F / 720) * square + (r * (1.0F / 120) + 1.0F / 24);
  const Float series = (high * square + (r * (1.0F / 6) + 0.5F)) * square + r + 1.0F;
  const auto power = __builtin_bit_cast(Float, (__builtin_bit_cast(Bits, shifted) + 127U) << 23);
  return x < -64.0F ? zero : series * power;
}

// Accurate to about 1e-15. log_f64 takes positive normal numbers, sin_cos angles up to 2^24 radians.
double exp_f64(double x);
double log_f64(double x);

struct SinCos {
  double sin;
  double cos;
};
SinCos sin_cos(double angle);

}  // namespace brinco
