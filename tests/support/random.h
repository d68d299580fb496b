#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>

#include "base/hash.h"

namespace brinco::testing {

// Seeded, and the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(mix(0, seed)) {}

  std::uint64_t bits() { return mix(seed_, drawn_++); }
  double uniform() { return to_uniform(bits()); }
  bool chance(double p) { return uniform() < p; }

  // Both ends included.
  int between(int least, int most) { return least + static_cast<int>(bits() % (most - least + 1)); }

  template <typename List>
  auto one_of(const List& list) {
    return *std::next(std::begin(list), between(0, static_cast<int>(std::size(list)) - 1));
  }
  template <typename T>
  T one_of(std::initializer_list<T> list) {
    return one_of<std::initializer_list<T>>(list);
  }

 private:
  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
};

}  // namespace brinco::testing
