#pragma once

#include <cstdint>

namespace brinco {

// Hashes `value` into `state` with the finaliser of SplitMix64. Every input bit affects every output bit, so this also
// serves as a counter-based random number generator, whose results do not depend on the order of the calls.
constexpr std::uint64_t mix(std::uint64_t state, std::uint64_t value) {
  std::uint64_t z = state + (value + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

// Turns random bits into a uniform number strictly between 0 and 1.
constexpr double to_uniform(std::uint64_t bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; }

}  // namespace brinco
