// Packing weights into panels, and multiplying by them.
#pragma once

#include "backend/cpu/float_block.h"
#include "backend/cpu/vector.h"

namespace brinco::cpu {

template <typename Isa>
class MatrixKernels {
 public:
  static void pack(DType stored, const std::byte* rows, int outputs, int inputs, DType type, std::byte* panel) {
    const std::size_t size = float_bytes(stored);
    for (int first = 0; first < inputs; first += kBlock, panel += kPanel * block_bytes(type)) {
      const int count = smaller(kBlock, inputs - first);
      for (int output = 0; output < outputs; ++output) {
        const std::byte* from = rows + (static_cast<std::size_t>(output) * inputs + first) * size;
        if (type == DType::kF16 || type == DType::kBF16) {
          for (int i = 0; i < count; ++i) std::memcpy(panel + (i * kPanel + place(type, output)) * 2, from + i * 2, 2);
          continue;
        }
        alignas(64) float values[kBlock];
        if (count == kBlock) {
          widen(stored, from, kBlock, values);
        } else {
          std::memset(values, 0, sizeof values);
          widen(stored, from, count, values);
        }
        if (type == DType::kF32) {
          for (int i = 0; i < kBlock; ++i) store(panel + (i * kPanel + output) * 4, values[i]);
        } else {
          pack_quantised(type, values, output, panel);
        }
      }
    }
  }

  static void unpack(DType type, const std::byte* panel, int output, int inputs, Write write, float* out) {
    for (int input = 0; input < inputs; ++input) {
      const float value = weight(type, panel + input / kBlock * kPanel * block_bytes(type), output, input % kBlock);
      out[input] = write == Write::kAdd ? out[input] + value : value;
    }
  }

  static void prepare(DType type, const float* x, int inputs, int row, int rows, std::byte* prepared) {
    if (type == DType::kQ8_0) return prepare_as<typename Isa::template Activations<8>>(x, inputs, row, rows, prepared);
    if (type == DType::kQ4_0) return prepare_as<typename Isa::template Activations<4>>(x, inputs, row, rows, prepared);
    prepare_as<FloatActivations>(x, inputs, row, rows, prepared);
  }

  static void multiply(const Product& product) {
    std::memset(product.totals, 0, product.rows * kPanel * sizeof(float));
    switch (product.type) {
      case DType::kF32: multiply_floats<DType::kF32>(product); break;
      case DType::kF16: multiply_floats<DType::kF16>(product); break;
      case DType::kBF16: multiply_floats<DType::kBF16>(product); break;
      case DType::kQ8_0: multiply_quantised<8>(product); break;
      case DType::kQ4_0: multiply_quantised<4>(product); break;
    }
    for (int row = 0; row < product.rows; ++row) {
      const float* totals = product.totals + row * kPanel;
      float* out = product.out + row * product.out_stride;
      if (product.outputs == kPanel) {
        for (int i = 0; i < kPanel; i += sizeof(Floats) / sizeof(float)) finish<Floats>(product, totals, i, out);
      } else {
        for (int i = 0; i < product.outputs; ++i) finish<float>(product, totals, i, out);
      }
    }
  }

 private:
  using Floats = typename Isa::Floats;
  static constexpr std::uint32_t kByteSigns = Isa::kSignedWeights ? 0 : 0x80808080;

  struct FloatActivations {
    float values[kBlock];
    void set(const float* x) { std::memcpy(values, x, sizeof values); }
  };

  static int place(DType type, int output) {
    return type == DType::kBF16 ? FloatBlock<Isa, DType::kBF16>::place(output) : output;
  }

  BRINCO_INLINE static void pack_quantised(DType type, const float* values, int output, std::byte* block) {
    alignas(32) std::int8_t q[kBlock];
    store(block + output * 2, quantise_weights(type, values, q));
    const auto four = [&](int first) { return load<std::uint32_t>(q + first); };
    std::byte* column = block + kScaleBytes + output * 4;
    if (type == DType::kQ8_0) {
      for (int line = 0; line < 8; ++line) store(column + line * kLineBytes, four(line * 4) ^ kByteSigns);
      return;
    }
    for (int line = 0; line < 4; ++line) {
      const std::uint32_t nibbles = (four(line * 8) & 0x0f0f0f0f) | (four(line * 8 + 4) & 0x0f0f0f0f) << 4;
      store(column + line * kLineBytes, nibbles ^ 0x88888888);
    }
  }

  BRINCO_INLINE static float weight(DType type, const std::byte* block, int output, int input) {
    if (!is_quantised(type)) {
      float value = 0;
      widen(type, block + (input * kPanel + place(type, output)) * float_bytes(type), 1, &value);
      return value;
    }
    const std::byte* column = block + kScaleBytes + output * 4 + input % 4;
    const int q = type == DType::kQ8_0
                      ? (load<std::uint8_t>(column + input / 4 * kLineBytes) ^ (Isa::kSignedWeights ? 128 : 0)) - 128
                      : (load<std::uint8_t>(column + input / 8 * kLineBytes) >> (input & 4) & 15) - 8;
    return from_half(load<std::uint16_t>(block + output * 2)) * static_cast<float>(q);
  }

  template <typename Activations>
  static void prepare_as(const float* x, int inputs, int row, int rows, std::byte* prepared) {
    static_assert(sizeof(Activations) <= kMaxPreparedBytes);
    auto* block = reinterpret_cast<Activations*>(prepared) + row;
    for (; inputs >= kBlock; inputs -= kBlock, x += kBlock, block += rows) block->set(x);
    if (inputs == 0) return;
    float padded[kBlock] = {};
    std::memcpy(padded, x, inputs * sizeof(float));
    block->set(padded);
  }

  template <int kBits>
  static void multiply_quantised(const Product& product) {
    const auto* x = reinterpret_cast<const typename Isa::template Activations<kBits>*>(product.prepared);
    Isa::template multiply_panel<kBits>(product.panel, product.blocks, x, product.rows, product.totals);
  }

  template <DType kType>
  static void multiply_floats(const Product& product) {
    using Block = FloatBlock<Isa, kType>;
    const auto* x = reinterpret_cast<const float*>(product.prepared);
    // As many blocks at a time as stay in the first-level cache while the tiles of rows take turns.
    constexpr int kGroup = kPrefetchBytes / Block::kBytes;
    const std::size_t step = product.rows * kBlock;
    for (int b = 0; b < product.blocks; b += kGroup) {
      const std::byte* lines = product.panel + b * Block::kBytes;
      Block::multiply(lines, smaller(kGroup, product.blocks - b) * kBlock, x + b * step, step, product.rows,
                      product.totals, lines + 2 * kPrefetchBytes);
    }
  }

  template <typename Value>
  BRINCO_INLINE static void finish(const Product& product, const float* totals, int i, float* out) {
    auto value = load<Value>(totals + i);
    if (product.bias != nullptr) value += load<Value>(product.bias + i);
    store(out + i, product.write == Write::kAdd ? load<Value>(out + i) + value : value);
  }
};

}  // namespace brinco::cpu
