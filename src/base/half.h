// 16-bit floats, converted in integer arithmetic that gives the same bits as F16C and NEON.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/tensor.h"

namespace brinco {

[[gnu::always_inline]] inline float from_bfloat(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

[[gnu::always_inline]] inline float from_half(std::uint16_t bits) {
  const std::uint32_t sign = std::uint32_t{bits & 0x8000U} << 16;
  const std::uint32_t magnitude = bits & 0x7fffU;
  const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F);
  // The exponent's bias grows by 127 - 15 = 112. Infinity and NaN need twice that to reach the all-ones exponent.
  const std::uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224U : 112U) << 23);
  return std::bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : normal));
}

// Rounds to nearest, ties to even; overflows to infinity.
[[gnu::always_inline]] inline std::uint16_t to_half(float value) {
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) >> 16 & 0x8000U;
  const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(value) & 0x7fffffffU;
  // From 2^16 up the result is infinity, or a quiet NaN for a NaN.
  if (magnitude >= 0x47800000) return sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00);
  // Below 2^-14 the result is subnormal. Adding 0.5 leaves it, correctly rounded, in the low bits.
  if (magnitude < 0x38800000) {
    return sign | (std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000);
  }
  const std::uint32_t rebiased = magnitude - (112U << 23);
  const std::uint32_t round_to_even = 0xfff + (magnitude >> 13 & 1);
  return sign | (rebiased + round_to_even) >> 13;
}

// Converts `count` values of type f32, f16 or bf16 to f32.
[[gnu::always_inline]] inline void widen(DType type, const void* from, std::size_t count, float* __restrict to) {
  const auto* halves = static_cast<const std::uint16_t*>(from);
  if (type == DType::kF32) {
    std::memcpy(to, from, count * sizeof(float));
  } else if (type == DType::kBF16) {
    for (std::size_t i = 0; i < count; ++i) to[i] = from_bfloat(halves[i]);
  } else {
    for (std::size_t i = 0; i < count; ++i) to[i] = from_half(halves[i]);
  }
}

}  // namespace brinco
