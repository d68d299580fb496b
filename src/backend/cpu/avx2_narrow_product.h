// The product with weights of under 8 bits, on AVX2 without VNNI. Below 7 bits, a block's products add up in 16 bits.
#pragma once

#include <type_traits>

#include "backend/cpu/avx2.h"
#include "backend/cpu/quantised_block.h"

namespace brinco::cpu {

// Sums of 5-bit and 6-bit products fit in 16 bits only if the levels count from their middle. So each sum wraps
// around on its way, and then has that share taken off. A word's low half sums inputs 0 and 1 of each four.
template <DType kType>
struct CentredActivations : OffsetActivations<kType> {
  using Base = OffsetActivations<kType>;
  static constexpr int kMiddle = 1 << (Base::kFormat.unsigned_bits() - 1);

  std::int16_t starts[Base::kParts][2];

  BRINCO_INLINE void set(const float* x) {
    Base::set(x);
    for (int part = 0; part < Base::kParts; ++part) {
      int sums[2] = {};
      for (int i = 0; i < kBlock / Base::kParts; ++i) sums[i / 2 % 2] += this->q[part * kBlock / Base::kParts + i];
      for (int i = 0; i < 2; ++i) starts[part][i] = static_cast<std::int16_t>(-kMiddle * sums[i]);
      this->offsets[part] += kMiddle * (sums[0] + sums[1]);
    }
  }
};

template <typename Isa, DType kType>
class NarrowProduct {
  using Block = QuantisedBlock<Isa, kType>;
  using Floats = typename Isa::Floats;
  static constexpr Format kFormat = Block::kFormat;
  static constexpr bool kShortSums = kFormat.unsigned_bits() < 7;
  static constexpr bool kCentred = kShortSums && kFormat.unsigned_bits() > 4;

  // Centring cancels the weights' own offset, if they have one.
  static constexpr bool kOffsetLeft = kCentred == kFormat.minimum;

 public:
  using Activations = std::conditional_t<kCentred, CentredActivations<kType>, OffsetActivations<kType>>;

  // The first tile of rows unpacks a block, and leaves it in the cache for the others, which come in twos.
  [[gnu::noinline]] static void multiply_panel(const std::byte* panel, int blocks, const Activations* x, int rows,
                                               float* totals) {
    const int first_rows = smaller(rows, 4 - rows % 2);
    Prefetcher ahead(Block::kBytes, 2 * kRequests<Block> + (rows - first_rows) / 2 * kRequests<Unpacked>);
    Unpacked unpacked;
    for (int b = 0; b < blocks; ++b, x += rows) {
      ahead.aim(panel + std::size_t{1} * b * Block::kBytes, kAvx2PrefetchBytes);
      const Block block(panel, b);
#pragma GCC unroll 1
      for (int first = 0; first < kPanel; first += kPanel / 2) {
        if (first_rows == 1) tile<1, 2>(block, first, x, totals, ahead);
        if (first_rows == 2) tile<2, 2>(block, first, x, totals, ahead);
        if (first_rows == 3) tile<3, 2>(Unpacking{block, unpacked}, first, x, totals, ahead);
        if (first_rows == 4) tile<4, 2>(Unpacking{block, unpacked}, first, x, totals, ahead);
      }
      for (int row = first_rows; row < rows; row += 2) {
        tile<2, 4>(unpacked, 0, x + row, totals + row * kPanel, ahead);
      }
    }
  }

 private:
  using Bits = typename Isa::Bits;
  using Scales = typename Block::Scales;

  // These two give a tile its weights as a Block does.
  struct Unpacked {
    alignas(64) std::uint32_t fours[8][kPanel];
    Scales vector_scales[kPanel / Isa::kLanes];

    // Without the assembly, compilers hoist these loads out of the loop over rows and spill them.
    BRINCO_INLINE Bits four(int number, int output) const {
      Bits levels;
      asm volatile("vmovdqa %1, %0" : "=x"(levels) : "m"(*reinterpret_cast<const char(*)[32]>(&fours[number][output])));
      return levels;
    }
    BRINCO_INLINE const Scales& scales(int output) const { return vector_scales[output / Isa::kLanes]; }
  };

  struct Unpacking {
    const Block& block;
    Unpacked& kept;

    BRINCO_INLINE Bits four(int number, int output) const {
      const Bits levels = block.four(number, output);
      store(&kept.fours[number][output], levels);
      return levels;
    }
    // Field by field, since GCC copies a struct in half vectors, which whole loads then wait for.
    BRINCO_INLINE Scales scales(int output) const {
      const Scales scales = block.scales(output);
      Scales& copy = kept.vector_scales[output / Isa::kLanes];
      copy.scale = scales.scale;
      for (int part = 0; part < Block::kParts; ++part) {
        if (kFormat.minimum) copy.minimums[part] = scales.minimums[part];
        if (kFormat.halves) copy.halves[part] = scales.halves[part];
      }
      return scales;
    }
  };

  // The prefetches of a tile. The first tile's two halves have enough for the whole block.
  template <typename Weights>
  static constexpr int kRequests = Block::kPrefetchedBytes == 0
                                       ? 0
                                       : (std::is_same_v<Weights, Unpacked> ? 4 : kFormat.bits + 1);

  BRINCO_INLINE static __m256i widen_pairs(__m256i sums) { return _mm256_madd_epi16(sums, _mm256_set1_epi16(1)); }

  // Assembly keeps each sum in one register and in this order.
  BRINCO_INLINE static void add_products(bool is_first, __m256i& sums, __m256i levels, __m256i inputs) {
    const __m256i pairs = _mm256_maddubs_epi16(levels, inputs);
    if (is_first) {
      sums = kShortSums ? pairs : widen_pairs(pairs);
      asm volatile("" : "+x"(sums));
    } else if (kShortSums) {
      asm volatile("vpaddw %1, %0, %0" : "+x"(sums) : "x"(pairs));
    } else {
      asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(widen_pairs(pairs)));
    }
  }

  // kVectors vectors of outputs, from `first` on.
  template <int kRows, int kVectors, typename Weights>
  BRINCO_INLINE static void tile(const Weights& weights, int first, const Activations* x, float* totals,
                                 Prefetcher& ahead) {
    constexpr int kFours = 8 / Block::kParts;
    Floats dots[kRows][kVectors][Block::kParts];
#pragma GCC unroll 2
    for (int part = 0; part < Block::kParts; ++part) {
      __m256i sums[kRows][kVectors];
#pragma GCC unroll 8
      for (int step = 0; step < kFours; ++step) {
        const int four = part * kFours + step;
        if (four * kRequests<Weights> % 8 < kRequests<Weights>) ahead.request<1>();
        __m256i levels[kVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          levels[v] = __builtin_bit_cast(__m256i, weights.four(four, first + v * Isa::kLanes));
        }
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const __m256i inputs = Isa::spread(x[row].q + 4 * four);
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) add_products(step == 0, sums[row][v], levels[v], inputs);
        }
      }
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        __m256i start{};
        if constexpr (kCentred) start = Isa::spread(x[row].starts[part]);
        const __m256i offset = kOffsetLeft ? Isa::spread(&x[row].offsets[part]) : __m256i{};
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          const __m256i dot = kShortSums ? widen_pairs(_mm256_add_epi16(sums[row][v], start)) : sums[row][v];
          dots[row][v][part] = _mm256_cvtepi32_ps(_mm256_add_epi32(dot, offset));
        }
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int output = first + v * Isa::kLanes;
      const Scales& scales = weights.scales(output);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        Block::accumulate(scales, dots[row][v], x[row], totals + row * kPanel + output);
      }
    }
  }
};

}  // namespace brinco::cpu
