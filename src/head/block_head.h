// The head that DFlash, DFlash2 and DSpark assemble. Each layer keeps keys and values of the target's projected taps.
// A step runs a block, which attends to those and to itself.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "head/head_loading.h"

namespace brinco {

// DFlash2's causal convolutions within a block, one before a part and one after it. Their weights depend on the row.
struct BlockConvolutions {
  Linear projection;                           // gives [convolution][tap][group of columns]
  std::vector<std::unique_ptr<Buffer>> bases;  // [convolution][tap], each a value for every column
};

struct BlockLayer {
  Norm attention_norm;
  Linear query;
  Linear key_value;
  Norm query_norm;
  Norm key_norm;
  Linear output;
  int window = 0;       // how many positions before the block it sees; 0 for all
  bool causal = false;  // whether a row sees only those of the block up to itself
  Norm mlp_norm;
  std::unique_ptr<FeedForward> mlp;
  std::optional<BlockConvolutions> around_attention;
  std::optional<BlockConvolutions> around_mlp;
};

// The transition's row is the previous token's row of `predecessors`, times what the projections give.
struct BlockTransition {
  std::unique_ptr<Matrix> predecessors;
  std::unique_ptr<Matrix> successors;
  std::optional<Linear> of_state;  // DFlash2's factor
  std::optional<Linear> gate;      // DSpark's, under a sigmoid; it reads the state and then that row
};

struct BlockHeadSpec {
  int width = 0;
  AttentionSizes attention;
  std::vector<int> taps;
  Linear fuse;
  Norm context_norm;
  HeadEmbedding embedding;
  float embedding_scale = 1;
  RopeSet ropes;  // one, as wide as an attention head
  std::vector<BlockLayer> layers;
  std::unique_ptr<Matrix> spread;  // for convolutions: copies a value of each group to the group's columns
  Norm final_norm;
  HeadOutput output;
  HeadBlock block;
  BlockTransition transition;  // if block.rank is not 0
};

std::unique_ptr<Head> make_block_head(const ModelShape& target, BlockHeadSpec spec);

}  // namespace brinco
