// What Gemma 4's assistant shares with Gemma 4.
#pragma once

#include <vector>

#include "model/loading.h"

namespace brinco {

// The text model's config, with transformers' defaults.
ConfigValues gemma4_text_config(const ConfigValues& file);

struct Gemma4Attention {
  AttentionSizes sizes;
  int window;  // 0 for a full layer
  Rope rope;
};

// For each layer of such a config.
std::vector<Gemma4Attention> read_gemma4_attention(const ConfigValues& config);

}  // namespace brinco
