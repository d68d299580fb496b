#include "backend/cpu/stored_panel.h"

#include "backend/cpu/coded_panel_block.h"
#include "backend/cpu/quantised_block.h"

namespace brinco::cpu {
namespace {

// Enough of an instruction set to put and get blocks.
struct Scalar {
  using Floats = float;
  using Bits = std::uint32_t;
  using Ints = std::int32_t;
  static constexpr bool kSignedWeights = false;
};

template <DType kType>
void pack_as(const std::byte* rows, int outputs, int inputs, std::byte* panel) {
  const std::size_t row_bytes = stored_bytes(kType, inputs);
  for (int block = 0; block < inputs / kBlock; ++block) {
    for (int output = 0; output < outputs; ++output) {
      const std::byte* row = rows + output * row_bytes;
      if constexpr (format_of(kType).coded) {
        CodedPanelBlock<Scalar, kType, std::byte>(panel, block).put(output, read_codes(kType, row, block));
      } else {
        QuantisedBlock<Scalar, kType, std::byte>(panel, block).put(output, read_block(kType, row, block));
      }
    }
  }
}

template <DType kType>
StoredBlock get_block(const std::byte* panel, int block, int output) {
  if constexpr (format_of(kType).coded) {
    return decode_block(kType, CodedPanelBlock<Scalar, kType>(panel, block).get(output));
  } else {
    return QuantisedBlock<Scalar, kType>(panel, block).get(output);
  }
}

template <DType kType>
void unpack_as(const std::byte* panel, int block, int output, float* values) {
  const WeightBlock weights = weights_of(format_of(kType), get_block<kType>(panel, block, output));
  for (int i = 0; i < kBlock; ++i) values[i] = weights[i];
}

}  // namespace

void pack_stored(DType type, const std::byte* rows, int outputs, int inputs, std::byte* panel) {
  dispatch(type, [&]<DType kType>() {
    if constexpr (is_only_stored(kType)) pack_as<kType>(rows, outputs, inputs, panel);
  });
}

void unpack_stored(DType type, const std::byte* panel, int block, int output, float* values) {
  dispatch(type, [&]<DType kType>() {
    if constexpr (is_only_stored(kType)) unpack_as<kType>(panel, block, output, values);
  });
}

}  // namespace brinco::cpu
