// AVX-512 with VNNI.
#include <immintrin.h>

#include "backend/cpu/row_kernels.h"

namespace brinco::cpu {
namespace {

struct Avx512 {
  using Floats = float __attribute__((vector_size(64)));
  using Bits = std::uint32_t __attribute__((vector_size(64)));
  using Ints = std::int32_t __attribute__((vector_size(64)));
  static constexpr int kTileRows = 12;
  static constexpr int kTileVectors = 2;
  static constexpr bool kSignedWeights = false;

  // The masked forms spare GCC 12's false warnings about the undefined vector inside the plain ones.
  BRINCO_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  BRINCO_INLINE static Floats load_halves(const std::byte* from) {
    return _mm512_maskz_cvtph_ps(0xffff, load<__m256i>(from));
  }
  BRINCO_INLINE static void store_halves(std::uint16_t* to, Floats values) {
    store(to, _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
  }

  template <int kBits>
  using Activations = OffsetActivations<kBits>;

  // A whole block, unpacked once and held in 18 registers while the rows go by.
  struct Weights {
    Bits fours[8][2];
    Floats scales[2];
  };

  template <int kRows, int kRequests, int kBits>
  BRINCO_INLINE static void tile(const Weights& w, const Activations<kBits>* x, float* totals, Prefetcher& ahead) {
    Ints dots[kRows][2];
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) dots[row][0] = dots[row][1] = x[row].offset + Ints{};
#pragma GCC unroll 8
    for (int four = 0; four < 8; ++four) {
      if (four < kRequests) ahead.request<1>();
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const Ints inputs = load<std::int32_t>(x[row].q + 4 * four) + Ints{};
        // With the intrinsic, GCC copies every accumulator at every step.
        asm("vpdpbusd %2, %1, %0" : "+v"(dots[row][0]) : "v"(w.fours[four][0]), "v"(inputs));
        asm("vpdpbusd %2, %1, %0" : "+v"(dots[row][1]) : "v"(w.fours[four][1]), "v"(inputs));
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kRows; ++i) {
      const Floats dot = __builtin_convertvector(dots[i / 2][i % 2], Floats);
      store(totals + 16 * i, fma(dot, w.scales[i % 2] * x[i / 2].scale, load<Floats>(totals + 16 * i)));
    }
  }

  // Each tile of four rows makes kRequests of the block's prefetches.
  template <int kBits, int kRequests>
  static void sweep(const std::byte* block, int blocks, const Activations<kBits>* x, int rows, float* totals) {
    constexpr int kBytes = quantised_block_bytes(kBits);
    Prefetcher ahead(kBytes, (rows + 3) / 4 * kRequests);
    for (; blocks > 0; --blocks, block += kBytes, x += rows) {
      ahead.aim(block);
      Weights w;
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i) {
        const auto line = load<Bits>(block + kScaleBytes + i / 2 * kBits / 8 * kLineBytes + i % 2 * 64);
        w.fours[i / 2][i % 2] = kBits == 8 ? line : line >> (i / 2 % 2 * 4) & 0x0f0f0f0fU;
      }
      w.scales[0] = load_halves(block);
      w.scales[1] = load_halves(block + 32);
      int row = 0;
      for (; row + 4 <= rows; row += 4) {
        ahead.request<larger(0, kRequests - 8)>();
        tile<4, kRequests>(w, x + row, totals + row * kPanel, ahead);
      }
      if (row == rows) continue;
      ahead.request<larger(0, kRequests - 8)>();
      if (rows - row == 1) tile<1, kRequests>(w, x + row, totals + row * kPanel, ahead);
      if (rows - row == 2) tile<2, kRequests>(w, x + row, totals + row * kPanel, ahead);
      if (rows - row == 3) tile<3, kRequests>(w, x + row, totals + row * kPanel, ahead);
    }
  }

  template <int kBits>
  static void multiply_panel(const std::byte* block, int blocks, const Activations<kBits>* x, int rows, float* totals) {
    constexpr int kLines = quantised_block_bytes(kBits) / 64;
    if (rows <= 4) return sweep<kBits, kLines>(block, blocks, x, rows, totals);
    if (rows <= 8) return sweep<kBits, (kLines + 1) / 2>(block, blocks, x, rows, totals);
    if (rows <= 32) return sweep<kBits, (kLines + 2) / 3>(block, blocks, x, rows, totals);
    sweep<kBits, (kLines + 8) / 9>(block, blocks, x, rows, totals);
  }
};

}  // namespace

constinit const Kernels kAvx512Kernels = kernels_of<Avx512>("avx512");

}  // namespace brinco::cpu
