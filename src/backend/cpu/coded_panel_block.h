// A block of a panel whose type has a code book. Levels would take up to twice the room, so the panel keeps indices.
// A product decodes a group at a time into a QuantisedBlock's layout, where one kernel serves all these types.
//
// A group starts with 32 F16 scales, one for each output; then 32 bytes for each two steps; then lines of 128 bytes, a
// word for each output, with the bits of the indices above the eighth. Its blocks follow, each one or two lines of the
// indices' low bytes and a line of signs. Indices go in *pairs*, of consecutive runs, one in each half of a word.
#pragma once

#include "backend/coded_block.h"
#include "backend/cpu/quantised_block.h"

namespace brinco::cpu {

// Stands for every type with a code book, once it is decoded.
inline constexpr DType kDecoded = DType::kIQ2_S;

// `Byte` is const for reading.
template <typename Isa, DType kType, typename Byte = const std::byte>
class CodedPanelBlock {
  using Bits = typename Isa::Bits;
  static constexpr CodeBook kBook = code_book(kType);

 public:
  // A block's share of its group.
  static constexpr int kBytes = kPanel * kBook.group_bytes() / kGroupBlocks;

  BRINCO_INLINE CodedPanelBlock(Byte* panel, unsigned number)
      : group_(panel + std::size_t{number / kGroupBlocks} * kGroupBlocks * kBytes), number_(number % kGroupBlocks) {}

  // The panel must have been zeroed.
  BRINCO_INLINE void put(int output, const CodedBlock& block) const {
    store(group_ + 2 * output, block.scale);
    for (int half = 0; half < (kBook.halves ? 2 : 1); ++half) {
      steps()[output] |= static_cast<std::byte>(block.steps[half] << step_place(half));
    }
    std::uint32_t high = 0;
    for (int pair = 0; pair < kPairs; ++pair) {
      for (int side = 0; side < 2; ++side) {
        const std::uint32_t index = block.indices[2 * pair + side];
        line(pair / 2)[4 * output + 2 * side + pair % 2] = static_cast<std::byte>(index);
        high |= index >> 8 << (16 * side + high_place(pair));
      }
    }
    if (kHigh > 0) store(high_line() + 4 * output, load<std::uint32_t>(high_line() + 4 * output) | high);
    std::uint32_t signs = 0;
    for (int four = 0; four < 8; ++four) {
      const std::uint32_t bit_in_each_byte = (block.signs >> 4 * four & 15) * 0x00204081 & kEachByte;
      signs |= bit_in_each_byte << four;
    }
    store(line(kSignLine) + 4 * output, signs);
  }

  BRINCO_INLINE CodedBlock get(int output) const {
    CodedBlock block{.scale = load<std::uint16_t>(group_ + 2 * output)};
    for (int half = 0; half < 2; ++half)
      block.steps[half] = load<std::uint8_t>(steps() + output) >> step_place(half) & 15;
    for (int pair = 0; pair < kPairs; ++pair) store(block.indices + 2 * pair, indices<std::uint32_t>(pair, output));
    const auto signs = load<std::uint32_t>(line(kSignLine) + 4 * output);
#pragma GCC unroll 1
    for (int i = 0; i < kBlock; ++i) block.signs |= (signs >> (i % 4 * 8 + i / 4) & 1) << i;
    return block;
  }

  // decode_block() for every output. `entries` is the type's book.
  BRINCO_INLINE void decode(const std::uint16_t* entries, const QuantisedBlock<Isa, kDecoded, std::byte>& to) const {
    alignas(64) std::uint16_t found[kRuns];
    look_up(entries, found);
    to.put_scales(group_);
    for (int output = 0; output < kPanel; output += 8) {
      constexpr std::uint64_t kOnes = 0x0101010101010101;
      const auto both = load<std::uint64_t>(steps() + output);
      for (int half = 0; half < 2; ++half) {
        const std::uint64_t stored = both >> step_place(half) & 15 * kOnes;
        to.put_steps(half, output, (2 * stored + kOnes) * kBook.step(0));
      }
    }
#pragma GCC unroll 1
    for (int output = 0; output < kPanel; output += kLanes) {
      const auto signs = load<Bits>(line(kSignLine) + 4 * output);
#pragma GCC unroll 8
      for (int four = 0; four < 8; ++four) {
        const int run = 4 * four / kBook.run;
        const Bits both = load<Bits>(found + 2 * (run / 2 * kPanel + output));
        const Bits digits = spread(both, run % 2) >> 4 * four % kBook.run & kDigitBits;
        const Bits negative = signs << larger(0, 3 - four) >> larger(0, four - 3) & 8 * kEachByte;
        to.put_four(four, output, Isa::look_up(kLevels.bytes, digits | negative));
      }
    }
  }

 private:
  static constexpr int kLanes = sizeof(Bits) / sizeof(std::uint32_t);
  static constexpr int kLineBytes = 4 * kPanel;
  static constexpr int kPairs = kBlock / kBook.run / 2;
  static constexpr int kRuns = kPanel * kPairs * 2;  // of all outputs
  static constexpr int kSignLine = kPairs / 2;
  static constexpr int kHigh = kBook.index_bits - 8;
  static constexpr int kHighStart = kPanel * (2 + kBook.step_bytes());
  static constexpr int kBlocksStart = kHighStart + kGroupBlocks * kPairs * kHigh / 16 * kLineBytes;
  static constexpr std::uint32_t kEachByte = 0x01010101;
  static constexpr std::uint32_t kDigitBits = kEachByte * ((1 << kBook.digit_bits()) - 1);
  static_assert(kBlocksStart + kGroupBlocks * (kSignLine + 1) * kLineBytes == kGroupBlocks * kBytes);

  // By digit, plus 8 for a negative weight.
  static constexpr ByteTable kLevels = [] {
    ByteTable table{};
    for (int i = 0; i < 16; ++i) table.bytes[i] = kDecodedFormat.offset + (i < 8 ? 1 : -1) * kBook.magnitudes[i % 8];
    return table;
  }();

  BRINCO_INLINE Byte* steps() const { return group_ + kPanel * (2 + (kBook.halves ? number_ : number_ / 2)); }
  BRINCO_INLINE int step_place(int half) const { return 4 * (kBook.halves ? half : number_ % 2); }
  BRINCO_INLINE Byte* high_line() const { return group_ + kHighStart + number_ * kPairs * kHigh / 16 * kLineBytes; }
  BRINCO_INLINE int high_place(int pair) const { return number_ * kPairs * kHigh % 16 + pair * kHigh; }
  BRINCO_INLINE Byte* line(int number) const {
    return group_ + kBlocksStart + (number_ * (kSignLine + 1) + number) * kLineBytes;
  }

  template <typename Words>
  BRINCO_INLINE Words indices(int pair, int output) const {
    const Words low = load<Words>(line(pair / 2) + 4 * output) >> pair % 2 * 8 & 0x00ff00ffU;
    if constexpr (kHigh == 0) return low;
    constexpr std::uint32_t kHighBits = 0x00010001 * ((1 << kHigh) - 1);
    const Words high = load<Words>(high_line() + 4 * output) >> high_place(0) >> pair * kHigh;
    return low | (high & kHighBits) << 8;
  }

  // Finds the block's entries, as [pair][output][side].
  BRINCO_INLINE void look_up(const std::uint16_t* entries, std::uint16_t* found) const {
    constexpr bool kInVectors = requires { Isa::template look_up_pairs<kBook.size()>(entries, Bits{}); };
    alignas(64) std::uint16_t sought[kRuns];
#pragma GCC unroll 1
    for (int output = 0; output < kPanel; output += kLanes) {
#pragma GCC unroll 4
      for (int pair = 0; pair < kPairs; ++pair) {
        Bits both = indices<Bits>(pair, output);
        if constexpr (kInVectors) both = Isa::template look_up_pairs<kBook.size()>(entries, both);
        store((kInVectors ? found : sought) + 2 * (pair * kPanel + output), both);
      }
    }
    if constexpr (!kInVectors) {
#pragma GCC unroll 1
      for (int first = 0; first < kRuns; first += 16) {
#pragma GCC unroll 16
        for (int i = 0; i < 16; ++i) {
          std::size_t index = sought[first + i];
          asm("" : "+r"(index));  // Otherwise compilers move each index and entry through a vector, which is slower.
          found[first + i] = entries[index];
        }
      }
    }
  }

  // Gives each byte the digit of one weight of a pair's entry, and above it that of the fourth weight on, if any.
  BRINCO_INLINE static Bits spread(Bits both, int side) {
    constexpr std::uint32_t kUpper = 0xffff0000;
    if (side == 0) return (both & ~kUpper) | (both << (16 - kBook.digit_bits()) & kUpper);
    return both >> 16 | (both >> kBook.digit_bits() & kUpper);
  }

  Byte* group_;
  unsigned number_;  // in the group
};

}  // namespace brinco::cpu
