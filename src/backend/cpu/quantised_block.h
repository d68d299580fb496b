// A block of quantised weights in a panel, and the quantised activations that it is multiplied by.
//
// A panel is a run of groups: of eight blocks in the K types, and otherwise of one. A group starts with 32 F16 scales,
// one for each output; then, where the type has them, 32 F16 minimums, and 32 bytes for each step of each block. Its
// blocks follow, each as many lines of 128 bytes as a level has bits. A line holds a *four*, 4 consecutive inputs, of
// each output. Below 8 bits, the first four lines hold the low nibbles of two fours each, and the rest the higher bits.
#pragma once

#include <type_traits>

#include "backend/cpu/vector.h"

namespace brinco::cpu {

// The usual form of a row's block, for kernels whose dot product takes unsigned weights.
template <DType kType>
struct OffsetActivations {
  static constexpr Format kFormat = format_of(kType);
  static constexpr int kParts = kFormat.halves ? 2 : 1;
  static constexpr int kOffset = kFormat.table ? 128 : kFormat.offset;
  struct Nothing {};

  std::int8_t q[kBlock];
  float scale;
  std::int32_t offsets[kParts];  // cancel the offset that the unsigned weights carry
  [[no_unique_address]] std::conditional_t<kFormat.minimum, float, Nothing> negated_sum;

  BRINCO_INLINE void set(const float* x) {
    scale = quantise_activations(x, q);
    for (int part = 0; part < kParts; ++part) {
      std::int32_t sum = 0;
#pragma GCC unroll 1
      for (int i = 0; i < kBlock / kParts; ++i) sum += q[part * kBlock / kParts + i];
      offsets[part] = sum * -kOffset;
      if constexpr (kFormat.minimum) negated_sum = static_cast<float>(-sum) * scale;
    }
  }
};

// `Byte` is const for reading.
template <typename Isa, DType kType, typename Byte = const std::byte>
class QuantisedBlock {
  using Floats = typename Isa::Floats;
  using Bits = typename Isa::Bits;

 public:
  static constexpr Format kFormat = format_of(kType);

  // Runs of fours that have an integer sum of their own.
  static constexpr int kParts = OffsetActivations<kType>::kParts;

  // Whether the dot product's weights take all of a byte.
  static constexpr bool kWide = kFormat.bits == 8 || kFormat.table;

  // A block's share of its group.
  static constexpr int kBytes = kPanel * kFormat.group_bytes() / kFormat.group_blocks();

  // The scales of one vector of outputs.
  struct Scales {
    Floats scale;
    Floats minimum;
    Floats halves[2];
  };

  BRINCO_INLINE QuantisedBlock(Byte* panel, unsigned number)
      : group_(panel + std::size_t{number / kFormat.group_blocks()} * kPanel * kFormat.group_bytes()),
        steps_(group_ + kPanel * ((kFormat.minimum ? 4 : 2) + number % kFormat.group_blocks() * kFormat.steps())),
        lines_(group_ + kPanel * kFormat.header_bytes() + number % kFormat.group_blocks() * kFormat.bits * kLineBytes) {
  }

  // The dot product's weights for a vector of outputs.
  BRINCO_INLINE Bits four(int number, int output) const {
    if constexpr (kFormat.table) return Isa::look_up(kTable.bytes, levels<Bits>(number, output));
    return levels<Bits>(number, output);
  }

  BRINCO_INLINE Scales scales(int output) const {
    const auto step = [&](int number) { return Isa::load_steps(steps_ + number * kPanel + output); };
    Scales scales{.scale = Isa::load_halves(group_ + 2 * output)};
    if (kFormat.grouped && !kFormat.halves) scales.scale *= step(0);
    if (kFormat.minimum) scales.minimum = Isa::load_halves(group_ + 2 * (kPanel + output));
    if (kFormat.minimum && kFormat.grouped) scales.minimum *= step(1);
    if (kFormat.halves) scales.halves[0] = step(0), scales.halves[1] = step(1);
    return scales;
  }

  // accumulate_block() for a vector of outputs. Half scales multiply in floats, which is quicker and still exact: 32
  // products of 6-bit weights, times a step, stay below 2 to the 24.
  template <typename Activations>
  BRINCO_INLINE static void accumulate(const Scales& w, const Floats (&dots)[kParts], const Activations& x, float* at) {
    Floats dot = dots[0];
    if constexpr (kFormat.halves) dot = Isa::fma(dots[1], w.halves[1], dot * w.halves[0]);
    Floats total = Isa::fma(dot, w.scale * x.scale, load<Floats>(at));
    if constexpr (kFormat.minimum) total = Isa::fma(w.minimum, broadcast<Floats>(x.negated_sum), total);
    store(at, total);
  }

  BRINCO_INLINE void put(int output, const StoredBlock& block) const {
    store(group_ + 2 * output, block.scale);
    if (kFormat.minimum) store(group_ + 2 * (kPanel + output), block.minimum);
    for (int i = 0; i < kFormat.steps(); ++i) store(steps_ + i * kPanel + output, block.steps[i]);
    std::uint32_t words[kFormat.bits] = {};
#pragma GCC unroll 8
    for (int number = 0; number < 8; ++number) {
      const auto four = load<std::uint32_t>(block.levels + 4 * number);
      if constexpr (kFormat.bits == 8) {
        words[number] = four ^ kFlip;
      } else {
        words[number / 2] |= (four & kLowBits) << number % 2 * 4;
        if (kHigh > 0) words[4 + number * kHigh / 8] |= (four & kHighBits) >> 4 << number * kHigh % 8;
      }
    }
    for (int line = 0; line < kFormat.bits; ++line) store(lines_ + line * kLineBytes + 4 * output, words[line]);
  }

  BRINCO_INLINE StoredBlock get(int output) const {
    StoredBlock block{.scale = load<std::uint16_t>(group_ + 2 * output)};
    if (kFormat.minimum) block.minimum = load<std::uint16_t>(group_ + 2 * (kPanel + output));
    for (int i = 0; i < kFormat.steps(); ++i) block.steps[i] = load<std::int8_t>(steps_ + i * kPanel + output);
    for (int number = 0; number < 8; ++number) {
      store(block.levels + 4 * number, levels<std::uint32_t>(number, output) ^ kFlip);
    }
    return block;
  }

 private:
  static constexpr int kLineBytes = 4 * kPanel;
  static constexpr int kHigh = kFormat.bits == 8 ? 0 : kFormat.bits - 4;
  static constexpr std::uint32_t kLowBits = 0x0f0f0f0f;
  static constexpr std::uint32_t kHighBits = 0x10101010 * ((1 << kHigh) - 1);
  static constexpr std::uint32_t kFlip = kFormat.bits == 8 && Isa::kSignedWeights ? 0x80808080 : 0;

  struct Table {
    std::uint8_t bytes[16];
  };
  static constexpr Table kTable = [] {
    Table table{};
    for (int i = 0; i < 16; ++i) table.bytes[i] = kLevelTable[i] + (Isa::kSignedWeights ? 0 : 128);
    return table;
  }();

  template <typename Words>
  BRINCO_INLINE Words levels(int number, int output) const {
    const Byte* column = lines_ + 4 * output;
    if constexpr (kFormat.bits == 8) return load<Words>(column + number * kLineBytes);
    const Words low = load<Words>(column + number / 2 * kLineBytes) >> number % 2 * 4 & kLowBits;
    if constexpr (kHigh == 0) return low;
    const auto high = load<Words>(column + (4 + number * kHigh / 8) * kLineBytes);
    const int bit = number * kHigh % 8;
    return low | (high << larger(0, 4 - bit) >> larger(0, bit - 4) & kHighBits);
  }

  Byte* group_;
  Byte* steps_;
  Byte* lines_;
};

}  // namespace brinco::cpu
