// AVX2 with FMA and F16C, with or without the 256-bit VNNI of recent desktop and laptop processors.
#pragma once

#include <immintrin.h>

#include <type_traits>

#include "backend/cpu/quantised_block.h"

namespace brinco::cpu {

// vpmaddubsw saturates on 8-bit weights, so those are widened to 16 bits, once for a tile of rows. Masking gives inputs
// 0 and 2 of each four, shifting gives 1 and 3, and the activations are laid out to match.
struct WideActivations {
  std::int16_t q[kBlock];
  float scale;
  std::int32_t offsets[1];

  BRINCO_INLINE void set(const float* x) {
    OffsetActivations<DType::kQ8_0> narrow;
    narrow.set(x);
    const __m128i order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
    for (int first = 0; first < kBlock; first += 16) {
      store(q + first, _mm256_cvtepi8_epi16(_mm_shuffle_epi8(load<__m128i>(narrow.q + first), order)));
    }
    scale = narrow.scale;
    offsets[0] = narrow.offsets[0];
  }
};

// Sums of 5-bit and 6-bit products fit in 16 bits only if the levels count from their middle. So each sum starts with
// that share taken off, and wraps around on its way. A word's low half sums inputs 0 and 1 of each four.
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

// Each form is used by one file only, which keeps its code apart as an unnamed namespace would.
template <bool kVnni>
struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Bits = std::uint32_t __attribute__((vector_size(32)));
  using Ints = std::int32_t __attribute__((vector_size(32)));
  static constexpr int kTileRows = 6;
  static constexpr int kTileVectors = 2;
  static constexpr bool kSignedWeights = false;

  BRINCO_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  BRINCO_INLINE static Floats load_halves(const std::byte* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
  BRINCO_INLINE static void store_halves(std::uint16_t* to, Floats values) {
    store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
  BRINCO_INLINE static Ints load_bytes(const std::byte* from) {
    return __builtin_bit_cast(Ints, _mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
  }
  BRINCO_INLINE static Bits look_up(const std::uint8_t* table, Bits bytes) {
    const __m256i entries = _mm256_broadcastsi128_si256(load<__m128i>(table));
    return __builtin_bit_cast(Bits, _mm256_shuffle_epi8(entries, __builtin_bit_cast(__m256i, bytes)));
  }

  template <DType kType>
  static constexpr bool kWidened = !kVnni && format_of(kType).unsigned_bits() == 8;
  template <DType kType>
  static constexpr bool kShortSums = !kVnni && format_of(kType).unsigned_bits() < 7;
  template <DType kType>
  static constexpr bool kCentred = kShortSums<kType>&& format_of(kType).unsigned_bits() > 4;

  template <DType kType>
  using Activations =
      std::conditional_t<kWidened<kType>, WideActivations,
                         std::conditional_t<kCentred<kType>, CentredActivations<kType>, OffsetActivations<kType>>>;

  // Broadcasts straight from memory. Without the assembly, compilers hoist these loads and spill them.
  BRINCO_INLINE static __m256i spread(const void* word) {
    __m256i lanes;
    asm volatile("vpbroadcastd %1, %0" : "=x"(lanes) : "m"(*static_cast<const char(*)[4]>(word)));
    return lanes;
  }

  // Assembly keeps each sum in one register and in this order.
  template <DType kType>
  BRINCO_INLINE static void add_products(__m256i& sums, __m256i weights, __m256i inputs) {
    if constexpr (kVnni) {
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(inputs));
    } else if constexpr (kWidened<kType>) {
      asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(weights, inputs)));
    } else if constexpr (kShortSums<kType>) {
      asm volatile("vpaddw %1, %0, %0" : "+x"(sums) : "x"(_mm256_maddubs_epi16(weights, inputs)));
    } else {
      // With 7-bit weights, 16 bits hold two products and no more.
      const __m256i pairs = _mm256_maddubs_epi16(weights, inputs);
      asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
    }
  }

  template <DType kType>
  BRINCO_INLINE static __m256i start_sums(const Activations<kType>& x, int part) {
    if constexpr (kCentred<kType>) return spread(x.starts[part]);
    return kShortSums<kType> || format_of(kType).minimum ? __m256i{} : spread(&x.offsets[part]);
  }

  template <DType kType>
  BRINCO_INLINE static Floats finish_sums(__m256i sums, const Activations<kType>& x, int part) {
    constexpr bool kOffsetLeft = kCentred<kType> == format_of(kType).minimum;
    if (kShortSums<kType>) sums = _mm256_madd_epi16(sums, _mm256_set1_epi16(1));
    if (kShortSums<kType> && kOffsetLeft) sums = _mm256_add_epi32(sums, spread(&x.offsets[part]));
    return _mm256_cvtepi32_ps(sums);
  }

  // Sixteen outputs of a block, from `first` on.
  template <int kRows, DType kType>
  BRINCO_INLINE static void tile(const QuantisedBlock<Avx2, kType>& block, int first, const Activations<kType>* x,
                                 float* totals, Prefetcher& ahead) {
    using Block = QuantisedBlock<Avx2, kType>;
    constexpr int kUses = kWidened<kType> ? 2 : 1;  // of each four
    constexpr int kSteps = 8 * kUses;
    constexpr int kRequests = Block::kPrefetchedBytes > 0 ? 1 : 0;
    Floats dots[2 * kRows][Block::kParts];
    ahead.request<kRequests>();
#pragma GCC unroll 2
    for (int part = 0; part < Block::kParts; ++part) {
      __m256i sums[kRows][2];
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) sums[row][0] = sums[row][1] = start_sums<kType>(x[row], part);
#pragma GCC unroll 16
      for (int i = 0; i < kSteps / Block::kParts; ++i) {
        const int step = part * kSteps / Block::kParts + i;
        if (step * Block::kFormat.bits % kSteps < Block::kFormat.bits) ahead.request<kRequests>();
        __m256i weights[2];
#pragma GCC unroll 2
        for (int side = 0; side < 2; ++side) {
          weights[side] = __builtin_bit_cast(__m256i, block.four(step / kUses, first + side * 8));
          if (kUses == 2 && step % 2 == 0) weights[side] &= _mm256_set1_epi16(0xff);
          if (kUses == 2 && step % 2 == 1) weights[side] = _mm256_srli_epi16(weights[side], 8);
        }
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) {
          const __m256i inputs = spread(x[row].q + step * kBlock / kSteps);
          add_products<kType>(sums[row][0], weights[0], inputs);
          add_products<kType>(sums[row][1], weights[1], inputs);
        }
      }
#pragma GCC unroll 16
      for (int i = 0; i < 2 * kRows; ++i) dots[i][part] = finish_sums<kType>(sums[i / 2][i % 2], x[i / 2], part);
    }
    const typename Block::Scales scales[2] = {block.scales(first), block.scales(first + 8)};
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kRows; ++i) {
      Block::accumulate(scales[i % 2], dots[i], x[i / 2], totals + i / 2 * kPanel + first + i % 2 * 8);
    }
  }

  template <DType kType>
  [[gnu::noinline]] static void multiply_panel(const std::byte* panel, int blocks, const Activations<kType>* x,
                                               int rows, float* totals) {
    using Block = QuantisedBlock<Avx2, kType>;
    // Tiles of four rows, and a last one of up to five.
    const int fours = (Block::kFormat.coded ? rows : larger(0, rows - 2)) / 4;
    const int rest = rows - 4 * fours;
    Prefetcher ahead(Block::kBytes, 2 * (fours + 1) * (Block::kFormat.bits + 1));
    for (int b = 0; b < blocks; ++b, x += rows) {
      ahead.aim(panel + std::size_t{1} * b * Block::kBytes);
      const Block block(panel, b);
#pragma GCC unroll 1
      for (int first = 0; first < kPanel; first += 16) {
        int row = 0;
        for (; row < 4 * fours + (rest == 4 ? 4 : 0); row += 4) {
          tile<4>(block, first, x + row, totals + row * kPanel, ahead);
        }
        if constexpr (Block::kFormat.coded) {
          // Rows have no unpacking to share, so more sizes of tile would only lengthen the build.
#pragma GCC unroll 1
          for (; row < rows; ++row) tile<1>(block, first, x + row, totals + row * kPanel, ahead);
        } else {
          if (rest == 1) tile<1>(block, first, x + row, totals + row * kPanel, ahead);
          if (rest == 2) tile<2>(block, first, x + row, totals + row * kPanel, ahead);
          if (rest == 3) tile<3>(block, first, x + row, totals + row * kPanel, ahead);
          if (rest == 5) tile<5>(block, first, x + row, totals + row * kPanel, ahead);
        }
      }
    }
  }
};

}  // namespace brinco::cpu
