// What the backend asks of a device: one launch each, with the meaning that backend.h gives it. Every pointer is to
// device memory, and every count is above 0. Short lists travel in the launch itself.
#pragma once

#include <variant>

#include "backend/cuda/layout.h"

namespace brinco::cuda {

inline constexpr int kListSize = 128;

struct Embed {
  Tiles table;
  View out;
  int rows;
  int width;
  Write write;
  int ids[kListSize];
};

// The moves take effect in order.
struct Moves {
  int count;
  SlotCopy list[kListSize];
};

struct MoveRows {
  View x;
  int width;
  Moves moves;
};

struct MoveSlots {
  Cache cache;
  Moves moves;
};

struct Scale {
  View x;
  View out;
  int rows;
  int width;
  float factor;
  Write write;
};

struct SoftCap {
  View x;
  int rows;
  int width;
  float cap;
};

struct Normalise {
  View x;
  View out;
  int rows;
  int runs;
  int width;  // of a run
  const float* weight;
  const float* bias;
  float epsilon;
  bool centred;
};

struct Activate {
  View x;
  View factor;  // may be null
  int rows;
  int width;
  Activation activation;
};

struct Rotate {
  View x;
  View turns;
  int rows;
  int heads;
  int half;  // of a head
};

struct StoreKv {
  View keys;
  View values;
  int rows;
  BatchTable batch;
  Cache cache;
  int layer;
};

// A block of threads multiplies one panel by a group of rows, over one split of the inputs.
inline constexpr int kGroupRows = 16;
inline constexpr int kProductWarps = 8;

struct Multiply {
  Tiles weights;
  const float* bias;
  View x;
  View out;
  int rows;
  Write write;
  int splits;  // 1, or few enough to leave each of kProductWarps a block of inputs

  // Only if there are several splits.
  Quad* partials;      // [row][panel][split][lane]
  unsigned* arrivals;  // [group][panel], all 0
};

// Positions are cut into spans of a page's length, and span s belongs to part s % kAttentionParts.
inline constexpr int kAttentionParts = 32;
inline constexpr int kMostHeadDim = 512;

// Writes, for each query and part, the weighted values and then a Quad with the highest score and the weights' total.
struct Attend {
  View queries;
  int rows;
  int heads;
  BatchTable batch;
  Cache cache;
  Attention attention;
  const float* bias;  // attention.bias.table
  int parts;          // as many as any row reaches
  Quad* partials;

  constexpr int partial_quads() const { return cache.padded_dim() / 4 + 1; }
  constexpr Quad* partial(int row, int head, int part) const {
    return partials + ((static_cast<std::size_t>(row) * heads + head) * parts + part) * partial_quads();
  }
};

struct MergeAttention {
  Attend attend;
  View out;
};

using Operation = std::variant<Embed, MoveRows, MoveSlots, Scale, SoftCap, Normalise, Activate, Rotate, StoreKv,
                               Multiply, Attend, MergeAttention>;

}  // namespace brinco::cuda
