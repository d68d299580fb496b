// Reading the types that have a code book.
#pragma once

#include "backend/stored_block.h"

namespace brinco {

// A block's stored numbers, before the book is looked up. Any index that the format's bits can hold is in the book.
struct CodedBlock {
  std::uint16_t indices[8];  // one for each run
  std::uint32_t signs;       // bit i is set if weight i is negative
  std::uint16_t scale;
  std::uint8_t steps[2];  // of each half; equal unless the book has halves
};

// Block number `number` of a row.
CodedBlock read_codes(DType type, const std::byte* row, int number);

StoredBlock decode_block(DType type, const CodedBlock& codes);

}  // namespace brinco
