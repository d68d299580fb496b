// What families share when their configs and tensors are named like Llama's.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/transformer.h"

namespace brinco {

// Fills in the keys that the config leaves out. A null stays null.
ConfigValues with_defaults(ConfigValues config, const std::map<std::string, ConfigValues::Value>& defaults);

ModelShape read_llama_shape(const ConfigValues& config);

// For Attention::window. `slides` holds for a config without layer_types.
int read_window(const ConfigValues& config, int layer, bool slides);

// Loads the tensors whose names begin with one prefix.
struct TensorScope {
  Weights& weights;
  std::string prefix;
  float epsilon = 0;
  float norm_offset = 0;  // added to every norm's weights

  TensorScope layer(int number) const;
  Norm rms_norm(const std::string& name, int width) const;
  Linear linear(std::vector<Weights::Part> parts, int inputs, bool bias = false) const;
};

}  // namespace brinco
