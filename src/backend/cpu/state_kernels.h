// The inner loop of the delta rule. Vector lanes run across a tile's columns, so no sum crosses lanes.
#pragma once

#include "backend/cpu/vector.h"

namespace brinco::cpu {

template <typename Isa>
class StateKernels {
 public:
  static void sweep(const StateSweep& work) {
    if (work.update == nullptr) return run<false, true>(work);
    work.query == nullptr ? run<true, false>(work) : run<true, true>(work);
  }

 private:
  using Floats = typename Isa::Floats;
  static constexpr int kLanes = sizeof(Floats) / sizeof(float);
  static constexpr int kVectors = kPanel / kLanes;

  template <bool kUpdates, bool kReads>
  static void run(const StateSweep work) {
    const StateUpdate update = kUpdates ? *work.update : StateUpdate{};
    Floats deltas[kVectors] = {};
    Floats by_key[kVectors] = {};
    Floats by_query[kVectors] = {};
    if constexpr (kUpdates) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) deltas[v] = load<Floats>(update.delta + v * kLanes);
    }
    for (int i = 0; i < work.key_dim; ++i) {
      const auto written_key = broadcast<Floats>(kUpdates ? update.key[i] : 0.0F);
      const auto key = broadcast<Floats>(kReads ? work.key[i] : 0.0F);
      const auto query = broadcast<Floats>(kReads ? work.query[i] : 0.0F);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const int at = i * kPanel + v * kLanes;
        auto values = load<Floats>(work.from + at);
        if constexpr (kUpdates) {
          values = Isa::fma(written_key, deltas[v], values * update.decay);
          store(work.to + at, values);
        }
        if constexpr (kReads) {
          by_key[v] = Isa::fma(key, values, by_key[v]);
          by_query[v] = Isa::fma(query, values, by_query[v]);
        }
      }
    }
    if constexpr (kReads) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        store(work.sums->by_key + v * kLanes, by_key[v]);
        store(work.sums->by_query + v * kLanes, by_query[v]);
      }
    }
  }
};

}  // namespace brinco::cpu
