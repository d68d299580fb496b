// AVX2 with FMA and F16C, with or without the 256-bit VNNI of recent desktop and laptop processors.
#pragma once

#include <immintrin.h>

#include <type_traits>

#include "backend/cpu/vector.h"

namespace brinco::cpu {

// vpmaddubsw saturates on 8-bit weights, so those are widened to 16 bits, once for a tile of rows. Masking gives inputs
// 0 and 2 of each four, shifting gives 1 and 3, and the activations are laid out to match.
struct WideActivations {
  std::int16_t q[kBlock];
  float scale;
  std::int32_t offset;

  BRINCO_INLINE void set(const float* x) {
    OffsetActivations<8> narrow;
    narrow.set(x);
    const __m128i order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
    for (int first = 0; first < kBlock; first += 16) {
      store(q + first, _mm256_cvtepi8_epi16(_mm_shuffle_epi8(load<__m128i>(narrow.q + first), order)));
    }
    scale = narrow.scale;
    offset = narrow.offset;
  }
};

// Each form is used by one file only, which keeps its code apart as an unnamed namespace would.
template <bool kVnni>
struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Bits = std::uint32_t __attribute__((vector_size(32)));
  static constexpr int kTileRows = 6;
  static constexpr int kTileVectors = 2;
  static constexpr bool kSignedWeights = false;

  BRINCO_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  BRINCO_INLINE static Floats load_halves(const std::byte* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
  BRINCO_INLINE static void store_halves(std::uint16_t* to, Floats values) {
    store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  template <int kBits>
  static constexpr bool kWidened = kBits == 8 && !kVnni;

  template <int kBits>
  using Activations = std::conditional_t<kWidened<kBits>, WideActivations, OffsetActivations<kBits>>;

  // Straight from memory: left alone, compilers hoist these loads and spill them.
  BRINCO_INLINE static __m256i spread(const void* word) {
    __m256i lanes;
    asm volatile("vpbroadcastd %1, %0" : "=x"(lanes) : "m"(*static_cast<const char(*)[4]>(word)));
    return lanes;
  }

  // Assembly keeps each sum in one register and in this order. 4-bit products of a whole block fit in 16 bits.
  template <int kBits>
  BRINCO_INLINE static void add_products(__m256i& sums, __m256i weights, __m256i inputs) {
    if constexpr (kVnni) {
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(inputs));
    } else if constexpr (kBits == 8) {
      asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(weights, inputs)));
    } else {
      asm volatile("vpaddw %1, %0, %0" : "+x"(sums) : "x"(_mm256_maddubs_epi16(weights, inputs)));
    }
  }

  // Sixteen outputs of a block.
  template <int kRows, int kBits>
  BRINCO_INLINE static void tile(const std::byte* block, int half, const Activations<kBits>* x, float* totals,
                                 Prefetcher& ahead) {
    constexpr bool kShortSums = kBits == 4 && !kVnni;
    constexpr int kUses = kBits == 8 && kVnni ? 1 : 2;  // of each line
    const __m256i mask = kBits == 8 ? _mm256_set1_epi16(0xff) : _mm256_set1_epi8(0x0f);
    __m256i dots[kRows][2];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) dots[row][0] = dots[row][1] = kShortSums ? __m256i{} : spread(&x[row].offset);
    ahead.request<1>();
#pragma GCC unroll 16
    for (int step = 0; step < kUses * kBits; ++step) {
      if (step % kUses == 0) ahead.request<1>();
      __m256i weights[2];
#pragma GCC unroll 2
      for (int side = 0; side < 2; ++side) {
        weights[side] = load<__m256i>(block + kScaleBytes + step / kUses * kLineBytes + half * 64 + side * 32);
        if (step % kUses == 1) weights[side] = _mm256_srli_epi16(weights[side], kBits);
        if (kUses == 2 && (step % 2 == 0 || kBits == 4)) weights[side] &= mask;
      }
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const __m256i inputs = spread(x[row].q + step * kBlock / (kUses * kBits));
        add_products<kBits>(dots[row][0], weights[0], inputs);
        add_products<kBits>(dots[row][1], weights[1], inputs);
      }
    }
    const Floats scales[2] = {load_halves(block + half * 32), load_halves(block + half * 32 + 16)};
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kRows; ++i) {
      __m256i dot = dots[i / 2][i % 2];
      if (kShortSums) dot = _mm256_add_epi32(_mm256_madd_epi16(dot, _mm256_set1_epi16(1)), spread(&x[i / 2].offset));
      float* at = totals + i / 2 * kPanel + half * 16 + i % 2 * 8;
      store(at, fma(_mm256_cvtepi32_ps(dot), scales[i % 2] * x[i / 2].scale, load<Floats>(at)));
    }
  }

  template <int kBits>
  static void multiply_panel(const std::byte* block, int blocks, const Activations<kBits>* x, int rows, float* totals) {
    constexpr int kBytes = quantised_block_bytes(kBits);
    // Tiles of four rows, and a last one of up to five.
    const int fours = larger(0, rows - 2) / 4;
    const int rest = rows - 4 * fours;
    Prefetcher ahead(kBytes, 2 * (fours + 1) * (kBits + 1));
    for (; blocks > 0; --blocks, block += kBytes, x += rows) {
      ahead.aim(block);
#pragma GCC unroll 1
      for (int half = 0; half < 2; ++half) {
        int row = 0;
        for (; row < 4 * fours + (rest == 4 ? 4 : 0); row += 4) {
          tile<4, kBits>(block, half, x + row, totals + row * kPanel, ahead);
        }
        if (rest == 1) tile<1, kBits>(block, half, x + row, totals + row * kPanel, ahead);
        if (rest == 2) tile<2, kBits>(block, half, x + row, totals + row * kPanel, ahead);
        if (rest == 3) tile<3, kBits>(block, half, x + row, totals + row * kPanel, ahead);
        if (rest == 5) tile<5, kBits>(block, half, x + row, totals + row * kPanel, ahead);
      }
    }
  }
};

}  // namespace brinco::cpu
