// Laying weights and batches out for the device, on the host.
#pragma once

#include <cstddef>
#include <vector>

#include "backend/cuda/layout.h"

namespace brinco::cuda {

// Reads the outputs of one panel of `tensor`, and writes all of its tiles in `type`.
void pack_panel(const Tensor& tensor, DType type, int panel, std::byte* tiles);

// The number of splits that a product cuts its inputs into. It fixes the order of the sums, so it depends only on the
// shape of the weights.
int splits_of(const Tiles& weights);

// No product with several splits has more panels than this.
inline constexpr int kMostSplitPanels = 528;

inline constexpr int kRowInts = sizeof(RowEntry) / sizeof(int);

// A RowEntry for each row, and after them the lists. They count from the start of `table`. `windowed` is as in KvShape.
void pack_batch(const Batch& batch, bool windowed, std::vector<int>& table);

}  // namespace brinco::cuda
