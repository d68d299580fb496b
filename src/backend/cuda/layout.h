// Where weights, keys, values and a batch's rows lie on the device. The host and the kernels share these formulas.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/arithmetic.h"
#include "backend/cuda/units.h"
#include "backend/quant.h"

namespace brinco::cuda {

// Rows of floats. Nothing is assumed of their alignment.
struct View {
  float* data = nullptr;
  int stride = 0;

  constexpr float* row(int number) const { return data + static_cast<std::size_t>(number) * stride; }
};

// A matrix is panels of outputs, and a panel is a tile for each block of inputs. A warp takes a tile, and each lane
// kLaneOutputs neighbours in it. The lanes' words alternate, so that a warp's load is 512 consecutive bytes. A
// quantised tile ends with an F16 scale for each output. Padding is zeros.
inline constexpr int kLaneOutputs = 4;
inline constexpr int kPanel = kWarp * kLaneOutputs;

constexpr bool is_supported(DType type) { return type <= DType::kQ4_0 && type != DType::kFP8; }

constexpr int weight_bits(DType type) {
  if (is_quantised(type)) return type == DType::kQ8_0 ? 8 : 4;
  return 8 * static_cast<int>(float_bytes(type));
}

// The size of one lane's share of a tile.
constexpr int lane_words(DType type) { return kLaneOutputs * kBlock * weight_bits(type) / 8 / kWordBytes; }

constexpr int scale_offset(DType type, int output) { return lane_words(type) * kWarp * kWordBytes + 2 * output; }
constexpr int tile_bytes(DType type) { return scale_offset(type, is_quantised(type) ? kPanel : 0); }

// A lane stores floats input by input, and signed integers output by output. In Q4_0 the first half of
// a block has the low nibbles, and the second the high ones.
constexpr int weight_offset(DType type, int output, int input) {
  const int own = output % kLaneOutputs;
  const int block_bytes = kBlock * weight_bits(type) / 8;
  const int byte = is_quantised(type) ? own * block_bytes + input % block_bytes
                                      : (input * kLaneOutputs + own) * weight_bits(type) / 8;
  return (byte / kWordBytes * kWarp + output / kLaneOutputs) * kWordBytes + byte % kWordBytes;
}

struct Tiles {
  const std::byte* data = nullptr;
  DType type = DType::kF32;
  int outputs = 0;
  int inputs = 0;

  constexpr int panels() const { return ceil_div(outputs, kPanel); }
  constexpr int blocks() const { return ceil_div(inputs, kBlock); }
  constexpr std::size_t panel_bytes() const { return static_cast<std::size_t>(blocks()) * tile_bytes(type); }
  constexpr const std::byte* tile(int panel, int block) const {
    return data + panel * panel_bytes() + static_cast<std::size_t>(block) * tile_bytes(type);
  }
};

// Each layer, page and head has a tile of keys and then one of values, with heads padded by zeros to whole blocks. The
// slots' keys alternate word by word, since a lane scores a position. A slot's value is in one piece, since there a
// lane sums a few columns.
struct Cache {
  std::byte* data = nullptr;
  KvShape shape;
  int pages = 0;

  constexpr int padded_dim() const { return ceil_div(shape.head_dim, kBlock) * kBlock; }
  constexpr int head_bytes() const { return padded_dim() * static_cast<int>(float_bytes(shape.type)); }
  constexpr std::size_t page_bytes() const { return std::size_t{2} * kPageTokens * head_bytes() * shape.heads; }
  constexpr std::size_t bytes() const { return page_bytes() * pages * shape.layers; }

  // Byte `byte` of one head's key or value.
  constexpr std::byte* key(int layer, int head, int slot, int byte) const {
    return tile(layer, head, slot) + (byte / kWordBytes * kPageTokens + slot % kPageTokens) * kWordBytes +
           byte % kWordBytes;
  }
  constexpr std::byte* value(int layer, int head, int slot, int byte) const {
    return tile(layer, head, slot) + (kPageTokens + slot % kPageTokens) * head_bytes() + byte;
  }

 private:
  constexpr std::byte* tile(int layer, int head, int slot) const {
    return data + (static_cast<std::size_t>(layer) * pages + slot / kPageTokens) * page_bytes() +
           head * 2 * kPageTokens * head_bytes();
  }
};

// One row of a Batch. `hops`, `pages` and `source_pages` say where its lists begin in BatchTable::lists.
struct alignas(Word) RowEntry {
  int position;
  int slot;
  int direct;
  int hops;
  int pages;
  int source_pages;
  int source_size;
  int unused;
};

struct BatchTable {
  const RowEntry* rows = nullptr;
  const int* lists = nullptr;
};

// The positions that a row attends to, both ends included.
struct Sight {
  int first;
  int last;
};

constexpr Sight sight_of(const Attention& attention, const RowEntry& row) {
  if (attention.over_source) return {0, row.source_size - 1};
  return {window_start(attention, row.position), row.position};
}

}  // namespace brinco::cuda
