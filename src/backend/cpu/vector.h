// What the shared kernels ask of an instruction set. Each kernels_*.cpp defines such an `Isa` in an unnamed namespace,
// which keeps every instantiation inside the file that was compiled for it:
//
//   Floats, Bits               compiler vectors of kLanes floats and uint32s
//   kTileRows, kTileVectors    the block of float sums that fits in registers
//   fma(a, b, c)               a * b + c, rounded once
//   load_halves, store_halves  kLanes F16 values
//   kSignedWeights             whether packed Q8_0 weights are two's complement, or offset by 128
//   Activations<kBits>         one row's block for weights of that width, with set(const float*)
//   multiply_panel<kBits>      adds a quantised panel's products to totals[rows][kPanel]
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backend/cpu/kernels.h"

#define BRINCO_INLINE [[gnu::always_inline]] inline

namespace brinco::cpu {

// A quantised block is 32 F16 scales, then lines of 128 bytes that hold 4 consecutive inputs of each output. At 4 bits
// the high nibbles hold the 4 inputs after those, and weights are offset by 8.
inline constexpr int kScaleBytes = 64;
inline constexpr int kLineBytes = 128;
constexpr int quantised_block_bytes(int bits) { return kScaleBytes + bits * kLineBytes; }

// How far ahead of its use a weight is asked for.
inline constexpr int kPrefetchBytes = 8192;

// Into the second-level cache, which has more misses in flight than the first.
BRINCO_INLINE void prefetch(const std::byte* address) { __builtin_prefetch(address, 0, 2); }

template <typename Value>
BRINCO_INLINE Value load(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename Value>
BRINCO_INLINE void store(void* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

// Subtracting zero broadcasts without changing any value, -0 included.
template <typename Floats>
BRINCO_INLINE Floats broadcast(float value) {
  return value - Floats{};
}

BRINCO_INLINE constexpr int smaller(int a, int b) { return a < b ? a : b; }
BRINCO_INLINE constexpr int larger(int a, int b) { return a < b ? b : a; }

// Spreads the requests for one block evenly over the tiles of rows that work on the current one, so that memory stays
// busy for as long as the arithmetic does.
class Prefetcher {
 public:
  BRINCO_INLINE Prefetcher(int bytes, int requests) : step_((bytes + requests - 1) / requests) {}

  BRINCO_INLINE void aim(const std::byte* block) { at_ = block + kPrefetchBytes; }

  template <int kRequests>
  BRINCO_INLINE void request() {
#pragma GCC unroll 32
    for (int i = 0; i < kRequests; ++i, at_ += step_) prefetch(at_);
  }

 private:
  const std::byte* at_ = nullptr;
  std::ptrdiff_t step_;
};

// The usual form of a row's block, for kernels whose dot product takes unsigned weights.
template <int kBits>
struct OffsetActivations {
  std::int8_t q[kBlock];
  float scale;
  std::int32_t offset;  // takes the weights' own offset back out

  BRINCO_INLINE void set(const float* x) {
    scale = quantise_activations(x, q);
    std::int32_t sum = 0;
#pragma GCC unroll 1
    for (const std::int8_t value : q) sum += value;
    offset = sum * -(1 << (kBits - 1));
  }
};

}  // namespace brinco::cpu
