// Packing the types that only ever come from a file. Their panels are the same for every instruction set, so this is
// compiled once.
#pragma once

#include <cstddef>

#include "base/tensor.h"

namespace brinco::cpu {

// Nothing is converted to these, so their rows are whole blocks.
[[gnu::always_inline]] constexpr bool is_only_stored(DType type) { return type > DType::kQ4_0; }

// `rows` holds `outputs` rows of `type`; `panel` is zeroed.
void pack_stored(DType type, const std::byte* rows, int outputs, int inputs, std::byte* panel);

// Writes the values of one block of one output.
void unpack_stored(DType type, const std::byte* panel, int block, int output, float* values);

}  // namespace brinco::cpu
