// 8-bit floats (E4M3) with scales. A weight is its float times its scale, rounded to f32.
#pragma once

#include <cstdint>

#include "base/half.h"

namespace brinco {

inline constexpr int kFp8Block = stored_block(DType::kFP8);

// A stored block of DType::kFP8. No value is NaN, and the scale is within kLargestFp8Scale.
struct Fp8Block {
  float scale;
  std::uint8_t values[kFp8Block];
};
static_assert(sizeof(Fp8Block) == stored_bytes(DType::kFP8, kFp8Block));

// Read as an F16 value, the same sign, exponent and fraction are this many times smaller.
inline constexpr float kFp8OverHalf = 256;

// Keeps a scale times any value, or times kFp8OverHalf, finite.
inline constexpr float kLargestFp8Scale = 0x1p100F;

constexpr bool is_fp8_nan(std::uint8_t bits) { return (bits & 0x7f) == 0x7f; }

[[gnu::always_inline]] inline float from_fp8(std::uint8_t bits) {
  return from_half(static_cast<std::uint16_t>((bits & 0x80) << 8 | (bits & 0x7f) << 7)) * kFp8OverHalf;
}

// Writes `count` weights of one block of a stored row, from number `first` on.
[[gnu::always_inline]] inline void read_fp8(const std::byte* row, int first, int count, float* out) {
  Fp8Block block;
  std::memcpy(&block, row + stored_bytes(DType::kFP8, first), sizeof block);
  for (int i = 0; i < count; ++i) out[i] = from_fp8(block.values[first % kFp8Block + i]) * block.scale;
}

}  // namespace brinco
