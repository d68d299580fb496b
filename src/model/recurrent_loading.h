// What families with recurrent layers share for reading a config and loading tensors.
#pragma once

#include <string>
#include <vector>

#include "model/loading.h"
#include "model/recurrent.h"

namespace brinco {

// Whether each layer is recurrent. layer_types calls such a layer `recurrent_type`; without that list, `usual` decides.
// At least one layer must have attention, since a sequence's pages are what the engine counts and shares.
std::vector<bool> read_recurrent_layers(const ConfigValues& config, const std::string& recurrent_type,
                                        std::vector<bool> usual);

int read_taps(const ConfigValues& config, const std::string& key, int fallback);

// From the weight of [channels, 1, taps] of a Conv1d, and its bias if asked.
Convolution load_convolution(const TensorScope& module, int channels, int taps, Activation activation, bool bias);

struct DeltaNetSettings {
  DeltaSizes sizes;
  int width = 0;
  int taps = 0;
  Activation activation = Activation::kSilu;  // after the convolution
};

// Reads the keys that begin with "linear_".
DeltaNetSettings read_delta_net(const ConfigValues& config, int width, Activation activation);

// From the tensors of a linear_attn module, in whichever layout the checkpoint has them.
std::unique_ptr<Mixer> load_delta_net(TensorScope module, const DeltaNetSettings& settings);

}  // namespace brinco
