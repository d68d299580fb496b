// For processors with none of the tuned instruction sets. The same bits, slowly: without FMA instructions the C library
// emulates each one.
#include "backend/cpu/row_kernels.h"

namespace brinco::cpu {
namespace {

struct Portable {
  using Floats = float __attribute__((vector_size(16)));
  using Bits = std::uint32_t __attribute__((vector_size(16)));
  static constexpr int kTileRows = 2;
  static constexpr int kTileVectors = 2;
  static constexpr bool kSignedWeights = false;

  static Floats fma(Floats a, Floats b, Floats c) {
    for (int i = 0; i < 4; ++i) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
  }

  static Floats load_halves(const std::byte* from) {
    Floats values{};
    for (int i = 0; i < 4; ++i) values[i] = from_half(load<std::uint16_t>(from + 2 * i));
    return values;
  }

  static void store_halves(std::uint16_t* to, Floats values) {
    for (int i = 0; i < 4; ++i) to[i] = to_half(values[i]);
  }

  template <int kBits>
  using Activations = OffsetActivations<kBits>;

  template <int kBits>
  static void multiply_panel(const std::byte* block, int blocks, const Activations<kBits>* x, int rows, float* totals) {
    for (; blocks > 0; --blocks, block += quantised_block_bytes(kBits), x += rows) {
      for (int output = 0; output < kPanel; ++output) {
        std::uint8_t weights[kBlock];
        for (int four = 0; four < 8; ++four) {
          const auto word = load<std::uint32_t>(block + kScaleBytes + four * kBits / 8 * kLineBytes + output * 4);
          store(weights + 4 * four, kBits == 8 ? word : word >> (four % 2 * 4) & 0x0f0f0f0f);
        }
        const float scale = from_half(load<std::uint16_t>(block + output * 2));
        for (int row = 0; row < rows; ++row) {
          std::int32_t dot = x[row].offset;
          for (int i = 0; i < kBlock; ++i) dot += weights[i] * x[row].q[i];
          float& total = totals[row * kPanel + output];
          total = __builtin_fmaf(static_cast<float>(dot), scale * x[row].scale, total);
        }
      }
    }
  }
};

}  // namespace

constinit const Kernels kPortableKernels = kernels_of<Portable>("portable");

}  // namespace brinco::cpu
