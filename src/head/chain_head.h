// The head that MTP and EAGLE-3 assemble. A row takes its token and the state of the position before, attends to the
// earlier rows, and gives the state of its own position. Position 0 has no state before it, so no other row sees it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "head/head_loading.h"

namespace brinco {

struct ChainHeadSpec {
  int width = 0;

  // From the taps to a state. Without `fuse` there is one tap, which is the state.
  std::vector<int> taps;
  std::vector<Norm> tap_norms;  // none, one over all taps, or one for each
  std::optional<Linear> fuse;

  // A row's input is its embedding and then that state, each normalised.
  HeadEmbedding embedding;
  Norm embedding_norm;
  Norm state_norm;

  // With `join`, the residual starts as its product with the input. Without, the first mixer reads the input, and the
  // residual starts as the state.
  std::optional<Linear> join;
  bool starts_normalised = false;  // whether that is the state after state_norm

  RopeSet ropes;
  LayerStack stack;                // each layer has one mixer, which keeps all positions
  std::vector<int> windows;        // for each layer, as in SelfAttention::Spec
  bool passes_normalised = false;  // whether the next step gets the state after the final norm
  HeadOutput output;
};

std::unique_ptr<Head> make_chain_head(const ModelShape& target, ChainHeadSpec spec);

}  // namespace brinco
