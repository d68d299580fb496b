// Weights in the safetensors format, read in place.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>

#include "base/tensor.h"

namespace brinco {

inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kWeightsIndex[] = "model.safetensors.index.json";

// Whether the folder lists either.
bool has_safetensors(const std::filesystem::path& folder);

// Opens the folder's kWeightsFile, or else the shards that its kWeightsIndex names; other files are ignored. Checks
// every header against its file, and reads no values.
std::unique_ptr<TensorStore> open_safetensors(const std::filesystem::path& folder);

// The files that an index names. Throws unless each is a plain name, which cannot lead out of the index's folder.
std::set<std::string> shard_names(const std::filesystem::path& index);

}  // namespace brinco
