// Attention over logical positions. The grid is (warps' tasks, KV head, part).
//
// A warp's task is up to four queries of one row that share a KV head. It takes the spans of its part in ascending
// order, with a running maximum. It looks up the slot of each position by itself, so a guess is summed exactly as a
// known token would be. A block holds neighbouring rows, which find each other's pages in the first-level cache.
#pragma once

#include <bit>
#include <limits>

#include "backend/cuda/row_kernels.h"

namespace brinco::cuda {

inline constexpr int kTaskQueries = 4;

// A warp covers this many columns of a value at once.
inline constexpr int kSliceColumns = kWarp * 4;

inline constexpr float kNoScore = -std::numeric_limits<float>::infinity();

static_assert(kPageTokens == kWarp, "a lane scores one position of a span");

constexpr int tasks_of_row(const Attend& op) { return ceil_div(op.heads / op.cache.shape.heads, kTaskQueries); }

// Negative floats compare like integers once every bit but the sign is flipped.
BRINCO_DEVICE float warp_highest(float value) {
  const auto flip = [](int bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; };
  return std::bit_cast<float>(flip(warp_max(flip(std::bit_cast<int>(value)))));
}

template <DType kType, int kSlices>
struct AttendKernel {
  static constexpr int kMostThreads = 16 / kSlices * kWarp;
  static constexpr int kBlocksPerCore = 1;

  struct Space {
    SharedArray<kSlices * kSliceColumns * sizeof(Quad)> queries;  // [column][query], scaled
    SharedArray<kWarp * sizeof(Quad)> weights;                    // [position][query]
    SharedArray<kWarp * sizeof(std::byte*)> values;               // [position]
  };
  struct Shared {
    Space warps[kMostThreads / kWarp];
  };

  static constexpr int kFloatBytes = float_bytes(kType);

  struct Task {
    int row;
    int first_head;
    int queries;
  };

  // Each Quad but the sums has a float for each query.
  struct State {
    Quad highest;
    Quad total;  // of this lane's positions
    Quad sums[kTaskQueries][kSlices];
  };

  static BRINCO_DEVICE void load_queries(const Attend& op, const Task& task, Space& space) {
    const int dim = op.cache.shape.head_dim;
    const float* first = op.queries.row(task.row) + task.first_head * dim;
    BRINCO_UNROLL
    for (int round = 0; round < kSlices * kSliceColumns / kWarp; ++round) {
      const int column = round * kWarp + lane_index();
      Quad scaled{};
      BRINCO_UNROLL
      for (int q = 0; q < kTaskQueries; ++q) {
        if (q < task.queries && column < dim) scaled.at[q] = load(first + q * dim + column) * op.attention.scale;
      }
      space.queries.set(column, scaled);
    }
  }

  static BRINCO_DEVICE int slot_at(const Attend& op, const RowEntry& row, int position) {
    const int* lists = op.batch.lists;
    const bool direct = op.attention.over_source || position < row.direct;
    const int index = direct ? position : load(lists + row.hops + position - row.direct);
    const int* pages = lists + (op.attention.over_source ? row.source_pages : row.pages);
    return load(pages + index / kPageTokens) * kPageTokens + index % kPageTokens;
  }

  // Sums over the head in ascending order, as the reference does.
  static BRINCO_DEVICE Quad score(const Attend& op, int slot, const Space& space) {
    constexpr int kWords = 8;  // loaded together
    constexpr int kWordFloats = kWordBytes / kFloatBytes;
    const int words = op.cache.head_bytes() / kWordBytes;
    const auto* key = reinterpret_cast<const Word*>(op.cache.key(op.attention.layer, block_index().y, slot, 0));
    Quad scores{};
    BRINCO_UNROLL_BY(1)
    for (int done = 0; done < words; done += kWords) {
      Word loaded[kWords];
      BRINCO_UNROLL
      for (int i = 0; i < kWords; ++i) loaded[i] = done + i < words ? load(key + (done + i) * kPageTokens) : Word{};
      BRINCO_UNROLL
      for (int i = 0; i < kWords * kWordFloats; ++i) {
        const float k = float_at<kType>(loaded[i / kWordFloats].at, i % kWordFloats);
        const Quad queries = space.queries.template get<Quad>(done * kWordFloats + i);
        BRINCO_UNROLL
        for (int q = 0; q < kTaskQueries; ++q) scores.at[q] = fused(k, queries.at[q], scores.at[q]);
      }
    }
    return scores;
  }

  static BRINCO_DEVICE void add_bias(const Attend& op, const Task& task, int distance, Quad& scores) {
    const int reach = op.attention.bias.reach;
    const int entry = reach + greater(-reach, lesser(distance, reach));
    BRINCO_UNROLL
    for (int q = 0; q < kTaskQueries; ++q) {
      if (q < task.queries) scores.at[q] += load(op.bias + (task.first_head + q) * (2 * reach + 1) + entry);
    }
  }

  // Returns this lane's softmax weights, and rescales the earlier sums to the new maximum.
  static BRINCO_DEVICE Quad weigh(const Quad& scores, bool visible, State& state) {
    Quad weights;
    BRINCO_UNROLL
    for (int q = 0; q < kTaskQueries; ++q) {
      const float highest = greater(state.highest.at[q], warp_highest(scores.at[q]));
      const float kept = exp_f32(state.highest.at[q] - highest);
      weights.at[q] = visible ? exp_f32(scores.at[q] - highest) : 0.0F;
      state.highest.at[q] = highest;
      state.total.at[q] = fused(state.total.at[q], kept, weights.at[q]);
      BRINCO_UNROLL
      for (int i = 0; i < kSlices * 4; ++i) state.sums[q][i / 4].at[i % 4] *= kept;
    }
    return weights;
  }

  // Adds the values of the span's first `positions`, in ascending order. A lane has four columns of each slice.
  static BRINCO_DEVICE void add_values(const Attend& op, int positions, const Space& space, State& state) {
    using Columns = Pack<std::uint32_t, kFloatBytes>;
    constexpr int kPositions = 32 / kFloatBytes / kSlices;  // loaded together
    BRINCO_UNROLL_BY(1)
    for (int done = 0; done < positions; done += kPositions) {
      Columns loaded[kPositions][kSlices];
      BRINCO_UNROLL
      for (int i = 0; i < kPositions * kSlices; ++i) {
        const std::byte* value = space.values.template get<const std::byte*>(done + i / kSlices);
        const int byte = (i % kSlices * kSliceColumns + lane_index() * 4) * kFloatBytes;
        loaded[i / kSlices][i % kSlices] = byte < op.cache.head_bytes() ? load_as<Columns>(value + byte) : Columns{};
      }
      BRINCO_UNROLL
      for (int position = 0; position < kPositions; ++position) {
        const Quad weights = space.weights.template get<Quad>(done + position);
        BRINCO_UNROLL
        for (int i = 0; i < kSlices * 4; ++i) {
          const float value = float_at<kType>(loaded[position][i / 4].at, i % 4);
          BRINCO_UNROLL
          for (int q = 0; q < kTaskQueries; ++q) {
            float& sum = state.sums[q][i / 4].at[i % 4];
            sum = fused(value, weights.at[q], sum);
          }
        }
      }
    }
  }

  static BRINCO_DEVICE void store_partials(const Attend& op, const Task& task, const State& state) {
    const int quads = op.partial_quads() - 1;
    BRINCO_UNROLL
    for (int q = 0; q < kTaskQueries; ++q) {
      if (q >= task.queries) break;
      Quad* partial = op.partial(task.row, task.first_head + q, block_index().z);
      BRINCO_UNROLL
      for (int slice = 0; slice < kSlices; ++slice) {
        const int quad = slice * kWarp + lane_index();
        if (quad < quads) store(partial + quad, state.sums[q][slice]);
      }
      const float total = warp_sum(state.total.at[q]);
      if (lane_index() == 0) store(partial + quads, Quad{{state.highest.at[q], total, 0, 0}});
    }
  }

  static BRINCO_DEVICE void run(const Attend& op, Shared& shared) {
    const int number = column_index() / kWarp;
    const int group = op.heads / op.cache.shape.heads;
    const int skipped = number % tasks_of_row(op) * kTaskQueries;
    const Task task{number / tasks_of_row(op), block_index().y * group + skipped,
                    lesser(group - skipped, kTaskQueries)};
    if (task.row >= op.rows) return;
    const RowEntry row = load(op.batch.rows + task.row);
    const Sight sight = sight_of(op.attention, row);
    const int first_span = sight.first / kPageTokens;
    int span = first_span + (block_index().z + kAttentionParts - first_span % kAttentionParts) % kAttentionParts;
    if (span * kPageTokens > sight.last) return;

    Space& space = shared.warps[warp_index()];
    load_queries(op, task, space);
    State state{{{kNoScore, kNoScore, kNoScore, kNoScore}}};
    for (; span * kPageTokens <= sight.last; span += kAttentionParts) {
      // A masked lane reads the nearest visible position with a weight of 0, so no unused slot is ever read.
      const int own = span * kPageTokens + lane_index();
      const int position = greater(sight.first, lesser(own, sight.last));
      const int slot = slot_at(op, row, position);
      sync_warp();
      Quad scores = score(op, slot, space);
      if (op.bias != nullptr) add_bias(op, task, position - row.position, scores);
      space.weights.set(lane_index(), weigh(scores, position == own, state));
      space.values.set(lane_index(), op.cache.value(op.attention.layer, block_index().y, slot, 0));
      sync_warp();
      add_values(op, lesser(sight.last + 1 - span * kPageTokens, kPageTokens), space, state);
    }
    store_partials(op, task, state);
  }
};

// Merges a row's parts, starting with the part of its first span. A thread's column is a Quad of one head.
struct MergeAttentionKernel : ColumnKernel {
  static BRINCO_DEVICE void run(const MergeAttention& merge, Shared& /*shared*/) {
    const Attend& op = merge.attend;
    const int row = block_index().y;
    const int quads = op.partial_quads() - 1;
    const int head = column_index() / quads;
    const int quad = column_index() % quads;
    if (head >= op.heads) return;
    const Sight sight = sight_of(op.attention, load(op.batch.rows + row));
    const int first = sight.first / kPageTokens;
    const int end = lesser(ceil_div(sight.last + 1, kPageTokens), first + kAttentionParts);

    float highest = kNoScore;
    BRINCO_UNROLL_BY(8)
    for (int span = first; span < end; ++span) {
      highest = greater(highest, load(op.partial(row, head, span % kAttentionParts) + quads).at[0]);
    }
    float total = 0;
    Quad sums{};
    BRINCO_UNROLL_BY(8)
    for (int span = first; span < end; ++span) {
      const Quad* partial = op.partial(row, head, span % kAttentionParts);
      const Quad figures = load(partial + quads);
      const Quad values = load(partial + quad);
      const float weight = exp_f32(figures.at[0] - highest);
      total = fused(figures.at[1], weight, total);
      BRINCO_UNROLL
      for (int i = 0; i < 4; ++i) sums.at[i] = fused(values.at[i], weight, sums.at[i]);
    }
    const int dim = op.cache.shape.head_dim;
    BRINCO_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (4 * quad + i < dim) store(merge.out.row(row) + head * dim + 4 * quad + i, sums.at[i] / total);
    }
  }
};

}  // namespace brinco::cuda
