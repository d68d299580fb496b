// The product with 8-bit weights, on AVX2 without VNNI.
//
// vpmaddubsw adds two products of an unsigned weight and a signed input, and saturates at 16 bits. That can happen only
// if the two inputs have one sign and add up to more than 128, which most pairs do not. In such a pair, the second
// input is negated and its weights are inverted, which a row's offset makes up for. The sum is then exact, and takes a
// quarter fewer instructions than widening the weights would.
#pragma once

#include "backend/cpu/avx2.h"
#include "backend/cpu/quantised_block.h"

namespace brinco::cpu {

// For each byte, the numbers of its clear bits and then of its set bits.
inline constexpr auto kClearBitsFirst = [] {
  struct {
    std::uint8_t orders[256][8];
  } table{};
  for (int byte = 0; byte < 256; ++byte) {
    std::uint8_t* next = table.orders[byte];
    for (const int value : {0, 1}) {
      for (std::uint8_t bit = 0; bit < 8; ++bit) {
        if ((byte >> bit & 1) == value) *next++ = bit;
      }
    }
  }
  return table;
}();

// A row's block. The fours that need inverted weights come first.
struct InvertingActivations {
  std::uint32_t fours[8];
  float scale;
  std::int32_t offset;
  std::uint16_t lines[8];  // where each four's weights are, in bytes
  std::uint32_t masks[8];  // the bits to invert in them

  BRINCO_INLINE void set(const float* x) {
    alignas(32) std::int8_t q[kBlock];
    scale = quantise_activations(x, q);
    const __m256i ones = _mm256_set1_epi8(1);
    const auto inputs = load<__m256i>(q);
    const __m256i pairs = _mm256_maddubs_epi16(ones, inputs);
    const __m256i too_large = _mm256_cmpgt_epi16(_mm256_abs_epi16(pairs), _mm256_set1_epi16(128));
    const __m256i inverted = _mm256_slli_epi16(too_large, 8);
    const __m256i negated = _mm256_sign_epi8(inputs, inverted | ones);

    // A weight w is stored as w + 128. Inverted, that is 127 - w.
    const __m256i excess = _mm256_madd_epi16(pairs, _mm256_set1_epi16(-128));
    const __m256i lack = _mm256_madd_epi16(_mm256_maddubs_epi16(ones, inputs & inverted), _mm256_set1_epi16(255));
    const auto offsets = __builtin_bit_cast(Avx2Vectors::Ints, _mm256_add_epi32(excess, lack));
    offset = 0;
    for (int i = 0; i < 8; ++i) offset += offsets[i];

    const int untouched = _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(inverted, __m256i{})));
    const __m128i order = _mm_loadu_si64(kClearBitsFirst.orders[untouched]);
    store(fours, _mm256_permutevar8x32_epi32(negated, _mm256_cvtepu8_epi32(order)));
    store(masks, _mm256_permutevar8x32_epi32(inverted, _mm256_cvtepu8_epi32(order)));
    store(lines, _mm_mullo_epi16(_mm_cvtepu8_epi16(order), _mm_set1_epi16(4 * kPanel)));
  }
};

template <typename Isa, DType kType>
class WideProduct {
  using Block = QuantisedBlock<Isa, kType>;
  static constexpr int kVectors = kPanel / Isa::kLanes;

 public:
  using Activations = InvertingActivations;

  static void multiply_panel(const std::byte* panel, int blocks, const Activations* x, int rows, float* totals) {
    constexpr int kLines = (Block::kBytes + 63) / 64;
    if (rows == 1) return sweep<kLines>(panel, blocks, x, rows, totals);
    if (rows < 9) return sweep<(kLines + 1) / 2>(panel, blocks, x, rows, totals);
    sweep<(kLines + 8) / 9>(panel, blocks, x, rows, totals);
  }

 private:
  // Inverting costs less than a mispredicted branch, so this many fours take their masks whether they need them or not.
  static constexpr int kUsualInversions = 3;

  // Each row makes kRequests of the block's prefetches.
  template <int kRequests>
  [[gnu::noinline]] static void sweep(const std::byte* panel, int blocks, const Activations* x, int rows,
                                      float* totals) {
    Prefetcher ahead(Block::kBytes, rows * kRequests);
    alignas(64) typename Isa::Bits looked_up[8][kVectors];
    for (int b = 0; b < blocks; ++b) {
      ahead.aim(panel + std::size_t{1} * b * Block::kBytes, kAvx2PrefetchBytes);
      const Block block(panel, b);
      const std::byte* lines = block.lines();
      if constexpr (Block::kFormat.table) {
#pragma GCC unroll 32
        for (int i = 0; i < 8 * kVectors; ++i) {
          looked_up[i / kVectors][i % kVectors] = block.four(i / kVectors, i % kVectors * Isa::kLanes);
        }
        lines = reinterpret_cast<const std::byte*>(looked_up);
      }
      typename Block::Scales scales[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) scales[v] = block.scales(v * Isa::kLanes);
      for (int row = 0; row < rows; ++row, ++x) {
        if (x->masks[kUsualInversions] == 0) [[likely]] {
          add_row<kUsualInversions, kRequests>(lines, scales, *x, totals + row * kPanel, ahead);
        } else {
          add_row<8, kRequests>(lines, scales, *x, totals + row * kPanel, ahead);
        }
      }
    }
  }

  template <int kInversions, int kRequests>
  BRINCO_INLINE static void add_row(const std::byte* lines, const typename Block::Scales (&scales)[kVectors],
                                    const Activations& x, float* totals, Prefetcher& ahead) {
    __m256i sums[kVectors];
    for (__m256i& sum : sums) sum = Isa::spread(&x.offset);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      ahead.request<kRequests / 8>();
      if (i < kRequests % 8) ahead.request<1>();
      const std::byte* line = lines + x.lines[i];
      const __m256i inputs = Isa::spread(&x.fours[i]);
      const __m256i mask = i < kInversions ? Isa::spread(&x.masks[i]) : __m256i{};
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const __m256i pairs = _mm256_maddubs_epi16(load<__m256i>(line + v * sizeof(__m256i)) ^ mask, inputs);
        asm volatile("vpaddd %1, %0, %0" : "+x"(sums[v]) : "x"(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      Block::accumulate(scales[v], {_mm256_cvtepi32_ps(sums[v])}, x, totals + v * Isa::kLanes);
    }
  }
};

}  // namespace brinco::cpu
