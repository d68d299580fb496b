// The GPU primitives that kernels may use. gpu.cu defines it for a GPU, and tests/cuda for the host.
//
// A kernel is a struct with a `Shared` type, the launch bounds kMostThreads and kBlocksPerCore, and
// run(operation, shared). It reaches memory only through these functions, so that the host can check every access.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/units.h"

#ifdef __CUDACC__
#define BRINCO_DEVICE __device__ __forceinline__
#define BRINCO_PRAGMA(text) _Pragma(#text)
#define BRINCO_UNROLL _Pragma("unroll")
#define BRINCO_UNROLL_BY(times) BRINCO_PRAGMA(unroll times)
#else
#define BRINCO_DEVICE inline
#define BRINCO_UNROLL
#define BRINCO_UNROLL_BY(times)
#endif

namespace brinco::cuda {

// Blocks have one dimension, and whole warps.
BRINCO_DEVICE int thread_index();
BRINCO_DEVICE int block_threads();
BRINCO_DEVICE Dim3 block_index();

// Every thread of the block, or of the warp, must reach the same call. Only the first two order memory accesses.
BRINCO_DEVICE void sync_block(int line = __builtin_LINE());
BRINCO_DEVICE void sync_warp(int line = __builtin_LINE());
BRINCO_DEVICE float shuffle(float value, int from_lane, int line = __builtin_LINE());
BRINCO_DEVICE int warp_max(int value, int line = __builtin_LINE());

// Device memory.
template <typename T>
BRINCO_DEVICE T load(const T* from);
template <typename T>
BRINCO_DEVICE void store(T* to, T value);

// For read-only data that this block needs once. The load bypasses the L1 cache.
BRINCO_DEVICE Word load_once(const Word* from);

// Passing results between the blocks of one launch. Each block stores its results and calls fence(); after a barrier,
// one of its threads calls arrive(). That is true for the last of `expected` blocks, which then reads the others' with
// load_fresh(). The counter starts at 0 and ends there.
BRINCO_DEVICE void fence();
BRINCO_DEVICE bool arrive(unsigned* counter, int expected);
BRINCO_DEVICE Quad load_fresh(const Quad* from);

// Element `index` of an array of `bytes` in shared memory.
template <typename T>
BRINCO_DEVICE T load_shared(const std::byte* array, int bytes, int index);
template <typename T>
BRINCO_DEVICE void store_shared(std::byte* array, int bytes, int index, T value);

// Starts a copy to word `index` of such an array, which takes no register while it is under way. A thread closes its
// copies in groups, and may read those of a group once it has waited until at most the `kLater` after it are left.
BRINCO_DEVICE void start_copy(std::byte* array, int bytes, int index, const Word* from);
BRINCO_DEVICE void close_copies();
template <int kLater>
BRINCO_DEVICE void await_copies();

// `total` plus the products of four pairs of signed bytes.
BRINCO_DEVICE int dot_bytes(std::uint32_t a, std::uint32_t b, int total);
BRINCO_DEVICE float fused(float a, float b, float total);
BRINCO_DEVICE float square_root(float x);
BRINCO_DEVICE float widen_half(std::uint16_t bits);
BRINCO_DEVICE std::uint16_t round_to_half(float x);

// The rest is built on the above.

// An index counts in the type that is read or written.
template <int kBytes>
struct SharedArray {
  template <typename T>
  BRINCO_DEVICE T get(int index) const {
    return load_shared<T>(bytes, kBytes, index);
  }
  template <typename T>
  BRINCO_DEVICE void set(int index, T value) {
    store_shared<T>(bytes, kBytes, index, value);
  }
  BRINCO_DEVICE void fetch(int index, const Word* from) { start_copy(bytes, kBytes, index, from); }

  alignas(Word) std::byte bytes[kBytes];
};

template <typename T>
BRINCO_DEVICE T load_as(const std::byte* from) {
  return load(reinterpret_cast<const T*>(from));
}

BRINCO_DEVICE int lane_index() { return thread_index() % kWarp; }
BRINCO_DEVICE int warp_index() { return thread_index() / kWarp; }

// Folds in halves. Every lane gets the same bits.
BRINCO_DEVICE float warp_sum(float value) {
  BRINCO_UNROLL
  for (int half = kWarp / 2; half > 0; half /= 2) value += shuffle(value, lane_index() ^ half);
  return value;
}

// std::min and std::max take references, and device code cannot refer to the host's constants.
template <typename T>
constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

}  // namespace brinco::cuda
