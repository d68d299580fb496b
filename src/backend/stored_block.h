// Reading GGUF's quantised types, a block of 32 weights at a time and with no rounding.
//
// What is defined here is inlined by force, because each instruction set's kernels compile their own copy.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/code_books.h"
#include "backend/quant.h"
#include "base/fp8.h"

namespace brinco {

// Blocks that share a scale in the K types.
inline constexpr int kGroupBlocks = 8;

// What a quantised type stores, apart from the order of its bits.
struct Format {
  int bits = 0;          // of a level
  int offset = 0;        // q is the stored level minus this
  bool table = false;    // q is table_entry() of the level instead
  bool fp4 = false;      // the table is that of 4-bit floats, and the scale is an exponent in one byte
  bool minimum = false;  // whether each block has a minimum
  bool grouped = false;  // a group of blocks shares a scale and a minimum; each block has integer multipliers (steps)
  bool halves = false;   // each half of a block has its own step; with a minimum, one for that in the high nibble
  bool coded = false;    // the levels come from a code book, and the scale counts eighths

  constexpr int group_blocks() const { return grouped ? kGroupBlocks : 1; }
  constexpr int steps() const { return !grouped ? 0 : (minimum || halves ? 2 : 1); }

  // The header of one output's group: the scale, the minimum and the steps.
  constexpr int scale_bytes() const { return (fp4 ? 1 : 2) + (minimum ? 2 : 0); }
  constexpr int header_bytes() const { return scale_bytes() + group_blocks() * steps(); }
  constexpr int group_bytes() const { return header_bytes() + group_blocks() * kBlock * bits / 8; }

  // Dot products take q plus an offset, which is an unsigned number of so many bits.
  constexpr int unsigned_bits() const {
    if (table) return fp4 ? 5 : 8;
    return coded ? 7 : bits;
  }
  constexpr int unsigned_offset() const { return table ? 1 << (unsigned_bits() - 1) : offset; }
};

// What the blocks of every type with a code book become.
inline constexpr Format kDecodedFormat = {.bits = 8, .offset = 64, .grouped = true, .halves = true, .coded = true};

[[gnu::always_inline]] constexpr Format format_of(DType type) {
  switch (type) {
    case DType::kQ8_0: return {.bits = 8, .offset = 128};
    case DType::kQ4_0: return {.bits = 4, .offset = 8};
    case DType::kQ4_1: return {.bits = 4, .minimum = true};
    case DType::kQ5_0: return {.bits = 5, .offset = 16};
    case DType::kQ5_1: return {.bits = 5, .minimum = true};
    case DType::kQ2_K: return {.bits = 2, .minimum = true, .grouped = true, .halves = true};
    case DType::kQ3_K: return {.bits = 3, .offset = 4, .grouped = true, .halves = true};
    case DType::kQ4_K: return {.bits = 4, .minimum = true, .grouped = true};
    case DType::kQ5_K: return {.bits = 5, .minimum = true, .grouped = true};
    case DType::kQ6_K: return {.bits = 6, .offset = 32, .grouped = true, .halves = true};
    case DType::kIQ4_NL: return {.bits = 4, .table = true};
    case DType::kIQ4_XS: return {.bits = 4, .table = true, .grouped = true};
    case DType::kMXFP4: return {.bits = 4, .table = true, .fp4 = true};
    default: return code_book(type).run > 0 ? kDecodedFormat : Format{};
  }
}

// Where a stored block has its scale. The minimum, if any, follows it.
[[gnu::always_inline]] constexpr int scale_place(DType type) {
  switch (type) {
    case DType::kQ2_K: return 80;
    case DType::kQ3_K: return 108;
    case DType::kQ6_K: return 208;
    default: return 0;
  }
}

inline constexpr std::int8_t kIq4Table[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

// Twice the E2M1 floats of the Open Compute Project's Microscaling Formats, so that they are integers.
inline constexpr std::int8_t kFp4Table[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

[[gnu::always_inline]] constexpr int table_entry(const Format& format, int level) {
  return (format.fp4 ? kFp4Table : kIq4Table)[level & 15];
}

// The bits of the float 2 ^ (exponent - 128), for an int or a vector of them. The two least are subnormal.
template <typename Ints>
[[gnu::always_inline]] inline Ints fp4_scale_bits(Ints exponent) {
  const Ints normal = (exponent - 1) * (1 << 23);
  const Ints subnormal = (exponent + 1) * (1 << 21);
  return normal > subnormal ? normal : subnormal;
}

// Bytes that `blocks` blocks of one output take on a backend: at most 7% more than in a file.
constexpr std::size_t packed_bytes(DType type, std::size_t blocks) {
  const Format format = format_of(type);
  if (format.coded) return blocks / kGroupBlocks * code_book(type).group_bytes();
  return is_quantised(type) ? blocks / format.group_blocks() * format.group_bytes()
                            : stored_bytes(type, blocks * kBlock);
}

// A block's stored numbers. `scale` and `minimum` are F16 values, except for MXFP4's exponent.
struct StoredBlock {
  alignas(kBlock) std::uint8_t levels[kBlock];
  std::uint16_t scale;
  std::uint16_t minimum;
  std::int8_t steps[2];  // of the scale; then of the minimum, or of the second half's scale
};

[[gnu::always_inline]] inline WeightBlock weights_of(const Format& format, const StoredBlock& stored) {
  const float scale = format.fp4 ? std::bit_cast<float>(fp4_scale_bits<int>(stored.scale)) : from_half(stored.scale);
  WeightBlock block{.scale = format.coded ? scale / 8 : scale};
  for (int i = 0; i < kBlock; ++i) {
    const int level = stored.levels[i];
    block.q[i] = static_cast<std::int8_t>(format.table ? table_entry(format, level) : level - format.offset);
  }
  // An F16 value times a step has at most 19 bits, so these are exact.
  if (format.minimum && format.halves) {
    for (int half = 0; half < 2; ++half) block.half_scales[half] = static_cast<std::int8_t>(stored.steps[half] & 15);
    block.minimum = from_half(stored.minimum) * static_cast<float>(stored.steps[0] >> 4 & 15);
    block.second_minimum = from_half(stored.minimum) * static_cast<float>(stored.steps[1] >> 4 & 15);
    return block;
  }
  if (format.minimum) block.minimum = from_half(stored.minimum) * (format.grouped ? 1.0F * stored.steps[1] : 1.0F);
  if (format.halves) {
    std::memcpy(block.half_scales, stored.steps, 2);
  } else if (format.grouped) {
    block.scale *= stored.steps[0];
  }
  return block;
}

namespace gguf_bits {

[[gnu::always_inline]] inline std::uint16_t half_at(const std::uint8_t* at) { return at[0] | at[1] << 8; }

// Sixteen bytes, whose low nibbles come first.
[[gnu::always_inline]] inline void split_nibbles(const std::uint8_t* __restrict at, std::uint8_t* __restrict levels) {
#pragma GCC unroll 1
  for (int i = 0; i < kBlock / 2; ++i) {
    levels[i] = at[i] & 15;
    levels[i + kBlock / 2] = at[i] >> 4;
  }
}

// Takes `bits` bits at `from` in each of 32 bytes, and puts them at `to`.
[[gnu::always_inline]] inline void add_field(const std::uint8_t* at, int from, int bits, int to, std::uint8_t* levels) {
  std::uint64_t source[4];
  std::uint64_t sum[4];
  std::memcpy(source, at, kBlock);
  std::memcpy(sum, levels, kBlock);
  for (int i = 0; i < 4; ++i) sum[i] |= (source[i] >> from & 0x0101010101010101U * ((1U << bits) - 1)) << to;
  std::memcpy(levels, sum, kBlock);
}

// A scale, perhaps a value that is added, perhaps a word of fifth bits, then the nibbles.
[[gnu::always_inline]] inline void read_simple(const Format& format, const std::uint8_t* at, StoredBlock& block) {
  block.scale = half_at(at);
  if (format.minimum) block.minimum = half_at(at + 2) ^ 0x8000;
  at += format.minimum ? 4 : 2;
  if (format.bits == 8) {
#pragma GCC unroll 1
    for (int i = 0; i < kBlock; ++i) block.levels[i] = at[i] ^ 0x80;
    return;
  }
  split_nibbles(at + (format.bits == 5 ? 4 : 0), block.levels);
  if (format.bits != 5) return;
  std::uint64_t fifths[4];  // a byte of bits spread over a word's bytes, with the top bit set where any is
  for (int i = 0; i < 4; ++i) fifths[i] = (at[i] * 0x0101010101010101U & 0x8040201008040201U) + 0x7f7f7f7f7f7f7f7fU;
  add_field(reinterpret_cast<const std::uint8_t*>(fifths), 7, 1, 4, block.levels);
}

[[gnu::always_inline]] inline void read_mxfp4(const std::uint8_t* at, StoredBlock& block) {
  block.scale = at[0];
  split_nibbles(at + 1, block.levels);
}

// Sixteen bytes of steps, then the levels.
[[gnu::always_inline]] inline void read_q2_k(const std::uint8_t* at, int b, StoredBlock& block) {
  std::memcpy(block.steps, at + 2 * b, 2);
  add_field(at + 16 + b / 4 * 32, b % 4 * 2, 2, 0, block.levels);
  block.scale = half_at(at + scale_place(DType::kQ2_K));
  block.minimum = half_at(at + scale_place(DType::kQ2_K) + 2);
}

// The levels' third bits and their low bits, then the 6-bit steps' low nibbles and their high bits.
[[gnu::always_inline]] inline void read_q3_k(const std::uint8_t* at, int b, StoredBlock& block) {
  add_field(at, b, 1, 2, block.levels);
  add_field(at + 32 + b / 4 * 32, b % 4 * 2, 2, 0, block.levels);
  for (int half = 0; half < 2; ++half) {
    const int number = 2 * b + half;
    const int low = at[96 + number % 8] >> b / 4 * 4 & 15;
    const int high = at[104 + number % 4] >> b / 2 * 2 & 3;
    block.steps[half] = static_cast<std::int8_t>((low | high << 4) - 32);
  }
  block.scale = half_at(at + scale_place(DType::kQ3_K));
}

// Q4_K and Q5_K: scale, minimum, twelve bytes of 6-bit steps, perhaps the fifth bits, then the nibbles.
[[gnu::always_inline]] inline void read_k(const Format& format, const std::uint8_t* at, int b, StoredBlock& block) {
  block.scale = half_at(at);
  block.minimum = half_at(at + 2);
  for (int kind = 0; kind < 2; ++kind) {
    const int first = at[4 + 4 * kind + b % 4];
    block.steps[kind] = static_cast<std::int8_t>(b < 4 ? first & 63 : (at[8 + b] >> 4 * kind & 15) | first >> 6 << 4);
  }
  if (format.bits == 5) add_field(at + 16, b, 1, 4, block.levels);
  add_field(at + (format.bits == 5 ? 48 : 16) + b / 2 * 32, b % 2 * 4, 4, 0, block.levels);
}

[[gnu::always_inline]] inline void read_q6_k(const std::uint8_t* at, int b, StoredBlock& block) {
  add_field(at + b / 4 * 64 + b % 2 * 32, b / 2 % 2 * 4, 4, 0, block.levels);
  add_field(at + 128 + b / 4 * 32, b % 4 * 2, 2, 4, block.levels);
  std::memcpy(block.steps, at + 192 + 2 * b, 2);
  block.scale = half_at(at + scale_place(DType::kQ6_K));
}

[[gnu::always_inline]] inline void read_iq4_xs(const std::uint8_t* at, int b, StoredBlock& block) {
  block.scale = half_at(at);
  const int step = (at[4 + b / 2] >> b % 2 * 4 & 15) | (half_at(at + 2) >> 2 * b & 3) << 4;
  block.steps[0] = static_cast<std::int8_t>(step - 32);
  split_nibbles(at + 8 + 16 * b, block.levels);
}

}  // namespace gguf_bits

// read_block() for a type with a code book (coded_block.cpp).
StoredBlock read_and_decode(DType type, const std::byte* row, int number);

// Block number `number` of a row of a quantised type.
[[gnu::always_inline]] inline StoredBlock read_block(DType type, const std::byte* row, int number) {
  const Format format = format_of(type);
  if (format.coded) return read_and_decode(type, row, number);
  const auto* at = reinterpret_cast<const std::uint8_t*>(row) + stored_bytes(type, std::size_t{1} * number * kBlock);
  StoredBlock block{};
  const int b = number % kGroupBlocks;
  switch (type) {
    case DType::kQ2_K: gguf_bits::read_q2_k(at, b, block); break;
    case DType::kQ3_K: gguf_bits::read_q3_k(at, b, block); break;
    case DType::kQ4_K:
    case DType::kQ5_K: gguf_bits::read_k(format, at, b, block); break;
    case DType::kQ6_K: gguf_bits::read_q6_k(at, b, block); break;
    case DType::kIQ4_XS: gguf_bits::read_iq4_xs(at, b, block); break;
    case DType::kMXFP4: gguf_bits::read_mxfp4(at, block); break;
    default: gguf_bits::read_simple(format, at, block);
  }
  return block;
}

// `type` is Q8_0 or Q4_0.
[[gnu::always_inline]] inline StoredBlock quantise_block(DType type, const float* values) {
  alignas(kBlock) std::int8_t q[kBlock];
  StoredBlock block{.scale = quantise_weights(type, values, q)};
#pragma GCC unroll 1
  for (int i = 0; i < kBlock; ++i) block.levels[i] = static_cast<std::uint8_t>(q[i] + format_of(type).offset);
  return block;
}

// Block number `number` of a row of `inputs` values of any type, padded with zeros.
[[gnu::always_inline]] inline void read_values(DType type, const std::byte* row, int inputs, int number, float* out) {
  const int first = number * kBlock;
  if (is_quantised(type)) {
    const WeightBlock block = weights_of(format_of(type), read_block(type, row, number));
    for (int i = 0; i < kBlock; ++i) out[i] = block[i];
  } else if (type == DType::kFP8) {
    read_fp8(row, first, kBlock, out);
  } else if (inputs - first >= kBlock) {
    widen(type, row + first * float_bytes(type), kBlock, out);
  } else {
    std::memset(out, 0, kBlock * sizeof(float));
    widen(type, row + first * float_bytes(type), inputs - first, out);
  }
}

}  // namespace brinco
