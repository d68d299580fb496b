// The matrix product. The grid is (group of rows, split, panel), so the groups that need a tile run side by side.
//
// The blocks of inputs are divided in equal runs among the warps of all splits. A warp sums its run from 0 as the
// reference does, a split adds up its warps, and the splits are added last, all in ascending order. The runs depend on
// the matrix's shape alone. `kRows` only says how many rows share the weights while those are in registers.
#pragma once

#include <bit>

#include "backend/cuda/row_kernels.h"

namespace brinco::cuda {

template <DType kType, int kRows>
struct ProductKernel {
  static constexpr int kMostThreads = kProductWarps * kWarp;
  static constexpr int kBlocksPerCore = 2;

  // A ring buffer holds each lane's float weights while they load. Two blocks keep up to 64 KiB in flight for each
  // core.
  static constexpr int kRingWords = 8;

  // The warps' sums are combined for this many rows at a time.
  static constexpr int kRoundRows = lesser(kRows, 8);

  // Each warp has its own. With 16 rows they fill the 48 KiB that any block may have.
  struct Space {
    SharedArray<kRows * kBlock * sizeof(float)> inputs;  // one block of each row
    SharedArray<kRingWords * kWarp * kWordBytes> ring;   // and afterwards the sums
  };
  struct Shared {
    Space warps[kProductWarps];
  };

  using Sums = float[kRows][kLaneOutputs];

  static BRINCO_DEVICE int first_row() { return block_index().x * kRows; }

  // The lane's input of `block` in each row. Past the last input or row it is 0.
  static BRINCO_DEVICE void load_inputs(const Multiply& op, int block, float (&values)[kRows]) {
    const int input = block * kBlock + lane_index();
    const int rows = input < op.weights.inputs ? op.rows - first_row() : 0;
    const float* at = op.x.row(first_row()) + input;
    BRINCO_UNROLL
    for (int row = 0; row < kRows; ++row, at += op.x.stride) values[row] = row < rows ? load(at) : 0.0F;
  }

  // A step is four inputs, as one read of shared memory gives them: 16 multiply-adds for each read.
  static constexpr int kStepInputs = 4;
  static constexpr int kStepFloats = kStepInputs * kLaneOutputs;
  static constexpr int kStepWords = lane_words(kType) * kStepInputs / kBlock;
  static constexpr int kBlockSteps = kBlock / kStepInputs;

  // A lane reads only what it copied itself, so the ring needs no barrier.
  static BRINCO_DEVICE int ring_index(int step, int word) {
    return (static_cast<int>(static_cast<unsigned>(step) * kStepWords % kRingWords) + word) * kWarp + lane_index();
  }

  static BRINCO_DEVICE void fetch_step(const Word* words, int step, int steps, Space& space) {
    BRINCO_UNROLL
    for (int word = 0; word < kStepWords; ++word) {
      if (step < steps) space.ring.fetch(ring_index(step, word), words + (step * kStepWords + word) * kWarp);
    }
    close_copies();
  }

  static BRINCO_DEVICE void add_step(const Space& space, int step, Sums& sums) {
    constexpr int kWordFloats = kStepFloats / kStepWords;
    float weights[kStepFloats];
    BRINCO_UNROLL
    for (int word = 0; word < kStepWords; ++word) {
      const Word packed = space.ring.template get<Word>(ring_index(step, word));
      BRINCO_UNROLL
      for (int i = 0; i < kWordFloats; ++i) weights[word * kWordFloats + i] = float_at<kType>(packed.at, i);
    }
    BRINCO_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Quad x = space.inputs.template get<Quad>(row * kBlockSteps + step);
      BRINCO_UNROLL
      for (int i = 0; i < kStepFloats; ++i) {
        float& sum = sums[row][i % kLaneOutputs];
        sum = fused(weights[i], x.at[i / kLaneOutputs], sum);
      }
    }
  }

  static BRINCO_DEVICE void add_floats(const Multiply& op, int first, int end, Space& space, Sums& sums) {
    constexpr int kRingSteps = kRingWords / kStepWords;
    const Word* words = reinterpret_cast<const Word*>(op.weights.tile(block_index().z, first)) + lane_index();
    int steps = (end - first) * kBlockSteps;  // like `words`, counted from the current block
    BRINCO_UNROLL
    for (int step = 0; step < kRingSteps; ++step) fetch_step(words, step, steps, space);

    for (int block = first; block < end; ++block, steps -= kBlockSteps, words += lane_words(kType) * kWarp) {
      float values[kRows];
      load_inputs(op, block, values);
      sync_warp();
      BRINCO_UNROLL
      for (int row = 0; row < kRows; ++row) space.inputs.set(row * kBlock + lane_index(), values[row]);
      sync_warp();
      BRINCO_UNROLL_BY(2)
      for (int step = 0; step < kBlockSteps; ++step) {
        await_copies<kRingSteps - 1>();
        add_step(space, step, sums);
        fetch_step(words, step + kRingSteps, steps, space);
      }
    }
  }

  // Where the rows' scales follow their bytes, in floats.
  static constexpr int kScales = kRows * kBlock / 4;

  // As quantise_activations does. Lane r divides for row r, so that all rows share the cost of one division.
  static BRINCO_DEVICE void quantise_inputs(const Multiply& op, int block, Space& space) {
    float values[kRows];
    load_inputs(op, block, values);
    int own_largest = 0;
    BRINCO_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const int largest = warp_max(std::bit_cast<int>(values[row]) & 0x7fffffff);
      if (lane_index() % kRows == row) own_largest = largest;
    }
    const float scale = std::bit_cast<float>(own_largest) / 127;
    const float own_inverse = inverse_scale(scale);
    sync_warp();
    if (lane_index() < kRows) space.inputs.set(kScales + lane_index(), scale);
    BRINCO_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const float rounded = values[row] * shuffle(own_inverse, row) + kRoundingShift;
      space.inputs.set(row * kBlock + lane_index(), static_cast<std::uint8_t>(std::bit_cast<std::uint32_t>(rounded)));
    }
    sync_warp();
  }

  // A nibble is left in the top of its byte, where it keeps its sign and counts 16 times.
  static BRINCO_DEVICE int dot_block(const Word* weights, const Word (&x)[2]) {
    int dot = 0;
    BRINCO_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (kType == DType::kQ8_0) {
        dot = dot_bytes(weights[0].at[i], x[0].at[i], dot);
        dot = dot_bytes(weights[1].at[i], x[1].at[i], dot);
      } else {
        dot = dot_bytes(weights[0].at[i] << 4 & 0xf0f0f0f0U, x[0].at[i], dot);
        dot = dot_bytes(weights[0].at[i] & 0xf0f0f0f0U, x[1].at[i], dot);
      }
    }
    return kType == DType::kQ8_0 ? dot : dot >> 4;
  }

  // A tile arrives while its activations are quantised.
  static BRINCO_DEVICE void add_integers(const Multiply& op, int first, int end, Space& space, Sums& sums) {
    constexpr int kWords = lane_words(kType);
    const std::byte* tile = op.weights.tile(block_index().z, first);
    for (int block = first; block < end; ++block, tile += tile_bytes(kType)) {
      Word weights[kWords];
      BRINCO_UNROLL
      for (int i = 0; i < kWords; ++i) {
        weights[i] = load_once(reinterpret_cast<const Word*>(tile) + i * kWarp + lane_index());
      }
      const auto scales = load_as<Pack<std::uint32_t, 2>>(tile + scale_offset(kType, lane_index() * kLaneOutputs));
      quantise_inputs(op, block, space);
      BRINCO_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Word x[2] = {space.inputs.template get<Word>(2 * row), space.inputs.template get<Word>(2 * row + 1)};
        const auto x_scale = space.inputs.template get<float>(kScales + row);
        BRINCO_UNROLL
        for (int own = 0; own < kLaneOutputs; ++own) {
          const auto dot = static_cast<float>(dot_block(weights + own * kWords / kLaneOutputs, x));
          sums[row][own] = fused(dot, float_at<DType::kF16>(scales.at, own) * x_scale, sums[row][own]);
        }
      }
    }
  }

  static BRINCO_DEVICE void add(const Quad& part, Quad& total) {
    BRINCO_UNROLL
    for (int own = 0; own < kLaneOutputs; ++own) total.at[own] += part.at[own];
  }

  static BRINCO_DEVICE Quad* partial(const Multiply& op, int row, int split) {
    return op.partials + ((row * op.weights.panels() + block_index().z) * op.splits + split) * kWarp + lane_index();
  }

  static BRINCO_DEVICE void write_result(const Multiply& op, int row, Quad total) {
    const int first = block_index().z * kPanel + lane_index() * kLaneOutputs;
    const int outputs = op.weights.outputs - first;
    float* out = op.out.row(row) + first;
    BRINCO_UNROLL
    for (int own = 0; own < kLaneOutputs; ++own) {
      if (own < outputs && op.bias != nullptr) total.at[own] += load(op.bias + first + own);
      if (own < outputs && op.write == Write::kAdd) total.at[own] += load(out + own);
    }
    BRINCO_UNROLL
    for (int own = 0; own < kLaneOutputs; ++own) {
      if (own < outputs) store(out + own, total.at[own]);
    }
  }

  // Sums are stored singly: as Quads they would need neighbouring registers, which costs moves in the main loop.
  static BRINCO_DEVICE void add_up_warps(const Multiply& op, const Sums& sums, Shared& shared) {
    const int warps = block_threads() / kWarp;
    BRINCO_UNROLL
    for (int done = 0; done < kRows; done += kRoundRows) {
      done == 0 ? sync_warp() : sync_block();
      BRINCO_UNROLL
      for (int i = 0; i < kRoundRows * kLaneOutputs; ++i) {
        shared.warps[warp_index()].ring.set(i * kWarp + lane_index(), sums[done + i / kLaneOutputs][i % kLaneOutputs]);
      }
      sync_block();
      for (int i = warp_index(); i < kRoundRows && first_row() + done + i < op.rows; i += warps) {
        Quad total{};
        BRINCO_UNROLL_BY(4)
        for (int warp = 0; warp < warps; ++warp) {
          BRINCO_UNROLL
          for (int own = 0; own < kLaneOutputs; ++own) {
            total.at[own] += shared.warps[warp].ring.template get<float>(i * kPanel + own * kWarp + lane_index());
          }
        }
        const int row = first_row() + done + i;
        op.splits == 1 ? write_result(op, row, total) : store(partial(op, row, block_index().y), total);
      }
    }
  }

  // The block that ends last adds the splits, which saves a launch. The order of the sum is the same for any block.
  static BRINCO_DEVICE void add_up_splits(const Multiply& op, Shared& shared) {
    auto& is_last = shared.warps[0].inputs;
    fence();
    sync_block();
    if (thread_index() == 0) {
      unsigned* counter = op.arrivals + block_index().x * op.weights.panels() + block_index().z;
      is_last.set(0, arrive(counter, op.splits) ? 1 : 0);
    }
    sync_block();
    if (is_last.template get<int>(0) == 0) return;
    for (int row = first_row() + warp_index(); row < lesser(first_row() + kRows, op.rows); row += kProductWarps) {
      Quad total{};
      BRINCO_UNROLL_BY(8)
      for (int split = 0; split < op.splits; ++split) add(load_fresh(partial(op, row, split)), total);
      write_result(op, row, total);
    }
  }

  static BRINCO_DEVICE void run(const Multiply& op, Shared& shared) {
    const int warps = block_threads() / kWarp;
    const int runs = op.splits * warps;
    const int own_run = block_index().y * warps + warp_index();
    const int first = op.weights.blocks() * own_run / runs;
    const int end = op.weights.blocks() * (own_run + 1) / runs;
    Sums sums{};
    if constexpr (is_quantised(kType)) {
      add_integers(op, first, end, shared.warps[warp_index()], sums);
    } else {
      add_floats(op, first, end, shared.warps[warp_index()], sums);
    }
    add_up_warps(op, sums, shared);
    if (op.splits > 1) add_up_splits(op, shared);
  }
};

}  // namespace brinco::cuda
