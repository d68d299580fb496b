// What Qwen's MTP head shares with Qwen3.5 and Qwen3-Next. `file` is a config of either.
#pragma once

#include "model/loading.h"

namespace brinco {

// The tensors under `prefix`, with the family's kind of norm.
TensorScope qwen3_5_scope(const ConfigValues& file, Weights& weights, const std::string& prefix);

// A layer of gated attention, with experts if the family has them.
Layer load_qwen3_5_attention_layer(const ConfigValues& file, const TensorScope& in, RopeSet& ropes);

}  // namespace brinco
