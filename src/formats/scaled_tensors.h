// Safetensors files keep FP8 and MXFP4 weights apart from their scales. This joins the two, and rounds no value.
#pragma once

#include <memory>

#include "base/config_values.h"
#include "formats/safetensors.h"

namespace brinco {

// Tensors NAME_blocks and NAME_scales become NAME, in kMXFP4. An F8_E4M3 tensor takes its scales from NAME_scale_inv or
// NAME_scale, and becomes kFP8, or kF32 if its rows or the scales' blocks are not whole blocks of kFP8. `config` gives
// the size of the scales' blocks. Other tensors stay as they are.
std::unique_ptr<TensorStore> join_scales(std::unique_ptr<SafetensorsStore> stored, const ConfigValues& config);

}  // namespace brinco
