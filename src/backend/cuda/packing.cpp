#include "backend/cuda/packing.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/operations.h"
#include "backend/stored_block.h"

namespace brinco::cuda {
namespace {

// Block `block` of a stored row becomes `output` of a tile that was zeroed.
template <DType kType>
void pack_block(const Tensor& tensor, const std::byte* row, int block, int output, std::byte* tile) {
  const auto inputs = static_cast<int>(tensor.shape[1]);
  float values[kBlock];
  if (tensor.type != kType) read_values(tensor.type, row, inputs, block, values);
  if constexpr (is_quantised(kType)) {
    const StoredBlock stored = tensor.type == kType ? read_block(kType, row, block) : quantise_block(kType, values);
    std::memcpy(tile + scale_offset(kType, output), &stored.scale, sizeof stored.scale);
    for (int i = 0; i < kBlock; ++i) {
      // Flipping a level's top bit subtracts its offset.
      const auto level = static_cast<std::byte>(stored.levels[i] ^ format_of(kType).offset);
      tile[weight_offset(kType, output, i)] |= kType == DType::kQ4_0 && i >= kBlock / 2 ? level << 4 : level;
    }
  } else {
    constexpr std::size_t kSize = float_bytes(kType);
    const std::byte* from = tensor.type == kType ? row + block * kBlock * kSize : reinterpret_cast<std::byte*>(values);
    for (int i = 0; i < std::min(kBlock, inputs - block * kBlock); ++i) {
      std::memcpy(tile + weight_offset(kType, output, i), from + i * kSize, kSize);
    }
  }
}

template <DType kType>
void pack_panel_as(const Tensor& tensor, int panel, std::byte* tiles) {
  const std::size_t inputs = tensor.shape[1];
  const int outputs = std::min(kPanel, static_cast<int>(tensor.shape[0]) - panel * kPanel);
  const std::size_t row_bytes = stored_bytes(tensor.type, inputs);
  std::vector<std::byte> rows(row_bytes * outputs);
  tensor.read(inputs * kPanel * panel, inputs * outputs, rows.data());
  for (int block = 0; block < ceil_div(static_cast<int>(inputs), kBlock); ++block, tiles += tile_bytes(kType)) {
    std::memset(tiles, 0, tile_bytes(kType));
    for (int output = 0; output < outputs; ++output) {
      pack_block<kType>(tensor, &rows[output * row_bytes], block, output, tiles);
    }
  }
}

int append(std::span<const int> list, std::vector<int>& table) {
  table.insert(table.end(), list.begin(), list.end());
  return static_cast<int>(table.size() - list.size());
}

}  // namespace

void pack_panel(const Tensor& tensor, DType type, int panel, std::byte* tiles) {
  switch (type) {
    case DType::kF32: return pack_panel_as<DType::kF32>(tensor, panel, tiles);
    case DType::kF16: return pack_panel_as<DType::kF16>(tensor, panel, tiles);
    case DType::kBF16: return pack_panel_as<DType::kBF16>(tensor, panel, tiles);
    case DType::kQ8_0: return pack_panel_as<DType::kQ8_0>(tensor, panel, tiles);
    default: return pack_panel_as<DType::kQ4_0>(tensor, panel, tiles);
  }
}

// Minimises the work of an H100's busiest multiprocessor, which runs two blocks at once. Other GPUs use the same
// splits, so that all give the same bits.
int splits_of(const Tiles& weights) {
  constexpr int kCores = 132;
  constexpr int kMostSplits = 16;
  constexpr double kEnding = 0.5;  // adding up a block's sums, in the time that a warp takes for a tile
  const auto time = [&](int splits) {
    const int rounds = std::max(2, ceil_div(weights.panels() * splits, kCores));
    return rounds * (ceil_div(weights.blocks(), splits * kProductWarps) + kEnding);
  };
  const int most = std::min({kMostSplits, weights.blocks() / kProductWarps, 2 * kMostSplitPanels / weights.panels()});
  int best = 1;
  for (int splits = 2; splits <= most; ++splits) {
    if (time(splits) < time(best)) best = splits;
  }
  return best;
}

void pack_batch(const Batch& batch, bool windowed, std::vector<int>& table) {
  table.resize(batch.rows.size() * kRowInts);
  const int hops = append(batch.hops, table);
  for (const Batch::Segment& segment : batch.segments) {
    const int pages = append(segment.pages_for(windowed), table);
    const int source_pages = append(segment.source.pages, table);
    for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
      const RowEntry entry{.position = batch.positions[row],
                           .slot = batch.slot_of(row, batch.rows[row].index, windowed),
                           .direct = batch.rows[row].direct,
                           .hops = hops + batch.rows[row].first_hop,
                           .pages = pages,
                           .source_pages = source_pages,
                           .source_size = segment.source.size()};
      std::memcpy(&table[row * kRowInts], &entry, sizeof entry);
    }
  }
}

}  // namespace brinco::cuda
