// The code books of the IQ2 and IQ3 types. A run of 8 or 4 weights is stored as an index into the type's book, which
// gives their magnitudes, and a sign for each.
//
// The books are part of the GGUF format, which ggml defines in ggml-common.h (iq2xxs_grid and so on).
#pragma once

#include <cstdint>

#include "backend/quant.h"

namespace brinco {

struct CodeBook {
  int index_bits = 0;
  int run = 0;                      // weights of an entry
  bool halves = false;              // each half of a block has its own step
  std::uint8_t magnitudes[8] = {};  // an entry holds a digit for each weight, which selects one of these

  constexpr int size() const { return 1 << index_bits; }

  // An entry has 16 bits. Its digits lie where few shifts move them to a byte each.
  constexpr int digit_bits() const { return 16 / run; }
  constexpr int digit_place(int weight) const {
    return weight % 2 * 8 + weight / 2 % 2 * digit_bits() + weight / 4 * 4;
  }

  // A weight is its sign times magnitude * step(stored step) * scale / 8, which is exact in a float.
  constexpr int step(int stored) const { return (2 * stored + 1) * (8 / run); }

  // The bytes of 256 weights on a backend: the scale, 4-bit steps, the indices and every sign.
  constexpr int step_bytes() const { return halves ? 8 : 4; }
  constexpr int group_bytes() const { return 2 + step_bytes() + 256 / run * index_bits / 8 + 256 / 8; }
};

// IQ3_S's magnitudes are four times the format's, so that the scale of every type counts eighths.
[[gnu::always_inline]] constexpr CodeBook code_book(DType type) {
  switch (type) {
    case DType::kIQ2_XXS: return {.index_bits = 8, .run = 8, .magnitudes = {8, 25, 43}};
    case DType::kIQ2_XS: return {.index_bits = 9, .run = 8, .halves = true, .magnitudes = {8, 25, 43}};
    case DType::kIQ2_S: return {.index_bits = 10, .run = 8, .halves = true, .magnitudes = {8, 25, 43}};
    case DType::kIQ3_XXS: return {.index_bits = 8, .run = 4, .magnitudes = {4, 12, 20, 28, 36, 44, 52, 62}};
    case DType::kIQ3_S: return {.index_bits = 9, .run = 4, .magnitudes = {4, 12, 20, 28, 36, 44, 52, 60}};
    default: return {};
  }
}

// The entries of a type's book, aligned to 64 bytes.
const std::uint16_t* code_book_entries(DType type);

}  // namespace brinco
