// simt.h on the running Machine.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>

#include "backend/cuda/simt.h"
#include "base/half.h"
#include "cuda/machine.h"

namespace brinco::cuda {

using testing::Machine;

inline int thread_index() { return Machine::current->thread(); }
inline int block_threads() { return Machine::current->threads(); }
inline Dim3 block_index() { return Machine::current->block(); }

inline void sync_block(int line) { Machine::current->meet(Machine::Meeting::kBlock, line); }
inline void sync_warp(int line) { Machine::current->meet(Machine::Meeting::kWarp, line); }
inline int warp_max(int value, int line) { return Machine::current->meet(Machine::Meeting::kMax, line, value); }

inline float shuffle(float value, int from_lane, int line) {
  return std::bit_cast<float>(
      Machine::current->meet(Machine::Meeting::kShuffle, line, std::bit_cast<int>(value), from_lane));
}

template <typename T>
inline T load(const T* from) {
  T value;
  std::memcpy(&value, Machine::current->resolve(from, sizeof(T), alignof(T)), sizeof(T));
  return value;
}

template <typename T>
inline void store(T* to, T value) {
  std::memcpy(Machine::current->resolve(to, sizeof(T), alignof(T)), &value, sizeof(T));
  Machine::current->note_store();
}

inline Word load_once(const Word* from) { return load(from); }
inline Quad load_fresh(const Quad* from) { return load(from); }
inline void fence() { Machine::current->fence(); }

inline bool arrive(unsigned* counter, int expected) {
  Machine::current->require_fences();
  const unsigned count = load(counter) + 1;
  if (count == 0 || count > static_cast<unsigned>(expected)) Machine::current->fault("a counter did not start at 0");
  store(counter, count % expected);
  return count % expected == 0;
}

template <typename T>
inline T load_shared(const std::byte* array, int bytes, int index) {
  T value;
  std::memcpy(static_cast<void*>(&value), Machine::current->read_shared(array, bytes, index, sizeof(T)), sizeof(T));
  return value;
}

template <typename T>
inline void store_shared(std::byte* array, int bytes, int index, T value) {
  std::memcpy(Machine::current->write_shared(array, bytes, index, sizeof(T)), static_cast<const void*>(&value),
              sizeof(T));
}

inline void start_copy(std::byte* array, int bytes, int index, const Word* from) {
  Machine::current->start_copy(array, bytes, index, from);
}

inline void close_copies() { Machine::current->close_copies(); }

template <int kLater>
inline void await_copies() {
  Machine::current->await_copies(kLater);
}

inline int dot_bytes(std::uint32_t a, std::uint32_t b, int total) {
  for (int at = 0; at < 32; at += 8) total += static_cast<std::int8_t>(a >> at) * static_cast<std::int8_t>(b >> at);
  return total;
}

inline float fused(float a, float b, float total) { return std::fma(a, b, total); }
inline float square_root(float x) { return std::sqrt(x); }
inline float widen_half(std::uint16_t bits) { return from_half(bits); }
inline std::uint16_t round_to_half(float x) { return to_half(x); }

}  // namespace brinco::cuda
