// The kernels that move little data. Unless one says otherwise, the grid's y is the row and each thread has a column.
#pragma once

#include <bit>

#include "backend/cuda/operations.h"
#include "backend/cuda/simt.h"

namespace brinco::cuda {

struct ColumnKernel {
  static constexpr int kMostThreads = 256;
  static constexpr int kBlocksPerCore = 1;
  struct Shared {};
};

BRINCO_DEVICE int column_index() { return block_index().x * block_threads() + thread_index(); }

BRINCO_DEVICE void put(float value, Write write, float* to) {
  store(to, write == Write::kAdd ? load(to) + value : value);
}

// Float number `index` of 32-bit `words` that hold a float type.
template <DType kType>
BRINCO_DEVICE float float_at(const std::uint32_t* words, int index) {
  if constexpr (kType == DType::kF32) {
    return std::bit_cast<float>(words[index]);
  } else if constexpr (kType == DType::kBF16) {
    return std::bit_cast<float>(index % 2 == 0 ? words[index / 2] << 16 : words[index / 2] & 0xffff0000U);
  } else {
    return widen_half(static_cast<std::uint16_t>(words[index / 2] >> index % 2 * 16));
  }
}

struct EmbedKernel : ColumnKernel {
  static BRINCO_DEVICE float weight(const Tiles& table, int output, int input) {
    const std::byte* tile = table.tile(output / kPanel, input / kBlock);
    const std::byte* at = tile + weight_offset(table.type, output % kPanel, input % kBlock);
    if (table.type == DType::kF32) return load_as<float>(at);
    if (table.type == DType::kF16) return widen_half(load_as<std::uint16_t>(at));
    if (table.type == DType::kBF16) return std::bit_cast<float>(std::uint32_t{load_as<std::uint16_t>(at)} << 16);
    const int byte = load_as<std::uint8_t>(at);
    const int nibble = input % kBlock < kBlock / 2 ? byte & 15 : byte >> 4;
    const int level = table.type == DType::kQ8_0 ? (byte ^ 128) - 128 : (nibble ^ 8) - 8;
    const float scale = widen_half(load_as<std::uint16_t>(tile + scale_offset(table.type, output % kPanel)));
    return scale * static_cast<float>(level);
  }

  static BRINCO_DEVICE void run(const Embed& op, Shared& /*shared*/) {
    const int row = block_index().y;
    const int column = column_index();
    if (column < op.width) put(weight(op.table, op.ids[row], column), op.write, op.out.row(row) + column);
  }
};

// One thread makes every move of its column, which keeps them in order.
struct MoveRowsKernel : ColumnKernel {
  static BRINCO_DEVICE void run(const MoveRows& op, Shared& /*shared*/) {
    const int column = column_index();
    if (column >= op.width) return;
    for (int i = 0; i < op.moves.count; ++i) {
      store(op.x.row(op.moves.list[i].to) + column, load(op.x.row(op.moves.list[i].from) + column));
    }
  }
};

// Also keeps its moves in order. The grid's y is the layer, and a column is one word of a key and of a value.
struct MoveSlotsKernel : ColumnKernel {
  static BRINCO_DEVICE void run(const MoveSlots& op, Shared& /*shared*/) {
    const Cache& cache = op.cache;
    const int layer = block_index().y;
    const int head = column_index() * kWordBytes / cache.head_bytes();
    const int byte = column_index() * kWordBytes % cache.head_bytes();
    if (head >= cache.shape.heads) return;
    for (int i = 0; i < op.moves.count; ++i) {
      const SlotCopy move = op.moves.list[i];
      const Word key = load_as<Word>(cache.key(layer, head, move.from, byte));
      const Word value = load_as<Word>(cache.value(layer, head, move.from, byte));
      store(reinterpret_cast<Word*>(cache.key(layer, head, move.to, byte)), key);
      store(reinterpret_cast<Word*>(cache.value(layer, head, move.to, byte)), value);
    }
  }
};

struct ScaleKernel : ColumnKernel {
  static BRINCO_DEVICE void run(const Scale& op, Shared& /*shared*/) {
    const int row = block_index().y;
    const int column = column_index();
    if (column < op.width) put(load(op.x.row(row) + column) * op.factor, op.write, op.out.row(row) + column);
  }
};

struct SoftCapKernel : ColumnKernel {
  static BRINCO_DEVICE void run(const SoftCap& op, Shared& /*shared*/) {
    const int row = block_index().y;
    const int column = column_index();
    if (column < op.width) store(op.x.row(row) + column, soft_capped(load(op.x.row(row) + column), op.cap));
  }
};

struct ActivateKernel : ColumnKernel {
  static BRINCO_DEVICE void run(const Activate& op, Shared& /*shared*/) {
    const int row = block_index().y;
    const int column = column_index();
    if (column >= op.width) return;
    const float x = load(op.x.row(row) + column);
    const float factor = op.factor.data != nullptr ? load(op.factor.row(row) + column) : 1.0F;
    store(op.x.row(row) + column, activation_of(op.activation, x) * factor);
  }
};

// A column is a pair of values.
struct RotateKernel : ColumnKernel {
  static BRINCO_DEVICE void run(const Rotate& op, Shared& /*shared*/) {
    const int row = block_index().y;
    const int head = column_index() / op.half;
    const int pair = column_index() % op.half;
    if (head >= op.heads) return;
    float* first = op.x.row(row) + 2 * head * op.half + pair;
    const float a = load(first);
    const float b = load(first + op.half);
    const float cos = load(op.turns.row(row) + pair);
    const float sin = load(op.turns.row(row) + op.half + pair);
    store(first, a * cos - b * sin);
    store(first + op.half, b * cos + a * sin);
  }
};

// Columns count through the padded heads.
struct StoreKvKernel : ColumnKernel {
  static BRINCO_DEVICE void store_as(DType type, std::byte* to, float value) {
    if (type == DType::kF32) return store(reinterpret_cast<float*>(to), value);
    store(reinterpret_cast<std::uint16_t*>(to), round_to_half(value));
  }

  static BRINCO_DEVICE void run(const StoreKv& op, Shared& /*shared*/) {
    const KvShape& shape = op.cache.shape;
    const int row = block_index().y;
    const int head = column_index() / op.cache.padded_dim();
    const int i = column_index() % op.cache.padded_dim();
    if (head >= shape.heads) return;
    const int slot = load(&op.batch.rows[row].slot);
    const float key = i < shape.head_dim ? load(op.keys.row(row) + head * shape.head_dim + i) : 0.0F;
    const float value = i < shape.head_dim ? load(op.values.row(row) + head * shape.head_dim + i) : 0.0F;
    const int byte = i * static_cast<int>(float_bytes(shape.type));
    store_as(shape.type, op.cache.key(op.layer, head, slot, byte), key);
    store_as(shape.type, op.cache.value(op.layer, head, slot, byte), value);
  }
};

// A block takes one run. Thread t sums the terms t, t + threads and so on; a warp folds its sums in halves; the warps'
// add up in ascending order. So the number of threads must depend on the run's width alone.
struct NormaliseKernel {
  static constexpr int kMostThreads = 1024;
  static constexpr int kBlocksPerCore = 1;
  static constexpr int kTerms = 4;  // that a thread loads before it waits

  using Sums = SharedArray<kMostThreads / kWarp * sizeof(float)>;
  struct Shared {
    Sums values;
    Sums squares;
  };

  static constexpr int threads_for(int width) { return lesser(ceil_div(width, kTerms * kWarp) * kWarp, kMostThreads); }

  // The sum of the values minus `mean`, or of their squares.
  static BRINCO_DEVICE float average(const float* x, int width, float mean, bool square, Sums& sums) {
    float own = 0;
    for (int first = thread_index(); first < width; first += kTerms * block_threads()) {
      BRINCO_UNROLL
      for (int term = 0; term < kTerms; ++term) {
        const int i = first + term * block_threads();
        const float value = (i < width ? load(x + i) : mean) - mean;
        own += square ? value * value : value;
      }
    }
    own = warp_sum(own);
    if (lane_index() == 0) sums.set(warp_index(), own);
    sync_block();
    float total = 0;
    for (int warp = 0; warp < block_threads() / kWarp; ++warp) total += sums.get<float>(warp);
    return total / static_cast<float>(width);
  }

  static BRINCO_DEVICE void run(const Normalise& op, Shared& shared) {
    const float* x = op.x.row(block_index().y) + block_index().x * op.width;
    float* out = op.out.row(block_index().y) + block_index().x * op.width;
    const float mean = op.centred ? average(x, op.width, 0, false, shared.values) : 0.0F;
    const float scale = 1.0F / square_root(average(x, op.width, mean, true, shared.squares) + op.epsilon);
    for (int first = thread_index(); first < op.width; first += kTerms * block_threads()) {
      // `out` may be `x`, so the compiler would not move a load above a store.
      float results[kTerms];
      BRINCO_UNROLL
      for (int term = 0; term < kTerms; ++term) {
        const int i = first + term * block_threads();
        results[term] = i < op.width ? (load(x + i) - mean) * scale * load(op.weight + i) : 0.0F;
        if (i < op.width && op.bias != nullptr) results[term] += load(op.bias + i);
      }
      BRINCO_UNROLL
      for (int term = 0; term < kTerms; ++term) {
        const int i = first + term * block_threads();
        if (i < op.width) store(out + i, results[term]);
      }
    }
  }
};

}  // namespace brinco::cuda
