// Arm NEON with the int8 dot product.
#include <arm_neon.h>

#include "backend/cpu/row_kernels.h"

namespace brinco::cpu {
namespace {

struct Neon {
  using Floats = float __attribute__((vector_size(16)));
  using Bits = std::uint32_t __attribute__((vector_size(16)));
  static constexpr int kTileRows = 6;
  static constexpr int kTileVectors = 4;
  static constexpr bool kSignedWeights = true;

  BRINCO_INLINE static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  BRINCO_INLINE static Floats load_halves(const std::byte* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
  BRINCO_INLINE static void store_halves(std::uint16_t* to, Floats values) { store(to, vcvt_f16_f32(values)); }

  template <int kBits>
  using Activations = OffsetActivations<kBits>;

  // Eight outputs of a block, unpacked once and held in 18 registers while the rows go by.
  struct Weights {
    int8x16_t fours[8][2];
    Floats scales[2];
  };

  template <int kBits>
  BRINCO_INLINE static void add_row(const Weights& w, const Activations<kBits>& x, float* totals) {
    const int8x16_t inputs[2] = {vld1q_s8(x.q), vld1q_s8(x.q + 16)};
#pragma GCC unroll 2
    for (int side = 0; side < 2; ++side) {
      int32x4_t dot = vdupq_n_s32(kBits == 8 ? 0 : x.offset);
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        dot = vdotq_laneq_s32(dot, w.fours[4 * half][side], inputs[half], 0);
        dot = vdotq_laneq_s32(dot, w.fours[4 * half + 1][side], inputs[half], 1);
        dot = vdotq_laneq_s32(dot, w.fours[4 * half + 2][side], inputs[half], 2);
        dot = vdotq_laneq_s32(dot, w.fours[4 * half + 3][side], inputs[half], 3);
      }
      store(totals + 4 * side, fma(vcvtq_f32_s32(dot), w.scales[side] * x.scale, load<Floats>(totals + 4 * side)));
    }
  }

  template <int kBits>
  static void multiply_panel(const std::byte* block, int blocks, const Activations<kBits>* x, int rows, float* totals) {
    constexpr int kBytes = quantised_block_bytes(kBits);
    constexpr int kRequests = (kBytes / 64 + 3) / 4;
    Prefetcher ahead(kBytes, 4 * kRequests);
    for (; blocks > 0; --blocks, block += kBytes, x += rows) {
      ahead.aim(block);
#pragma GCC unroll 1
      for (int first = 0; first < kPanel; first += 8) {
        ahead.request<kRequests>();
        Weights w;
#pragma GCC unroll 16
        for (int i = 0; i < 16; ++i) {
          auto line = load<uint8x16_t>(block + kScaleBytes + i / 2 * kBits / 8 * kLineBytes + first * 4 + i % 2 * 16);
          if (kBits == 4) line = i / 2 % 2 == 1 ? vshrq_n_u8(line, 4) : vandq_u8(line, vdupq_n_u8(15));
          w.fours[i / 2][i % 2] = vreinterpretq_s8_u8(line);
        }
        w.scales[0] = load_halves(block + first * 2);
        w.scales[1] = load_halves(block + first * 2 + 8);
#pragma GCC unroll 2
        for (int row = 0; row < rows; ++row) add_row(w, x[row], totals + row * kPanel + first);
      }
    }
  }
};

}  // namespace

constinit const Kernels kNeonKernels = kernels_of<Neon>("neon");

}  // namespace brinco::cpu
