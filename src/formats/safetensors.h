// Weights in the safetensors format, read from the file on demand.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>

#include "base/tensor.h"

namespace brinco {

inline constexpr char kWeightsFile[] = "model.safetensors";
inline constexpr char kWeightsIndex[] = "model.safetensors.index.json";

// Some heads are published only as this file, which transformers cannot save again.
inline constexpr char kPickleFile[] = "pytorch_model.bin";
inline constexpr char kPickleAdvice[] =
    "convert it by running this in its folder: python -c \"import torch, safetensors.torch as s; "
    "s.save_file(torch.load('pytorch_model.bin', map_location='cpu', weights_only=True), 'model.safetensors')\"";

// A tensor whose values take a byte each, and mean something only together with scales. Its `type` is unused.
struct ByteTensor {
  const Tensor* bytes = nullptr;  // null if there is none
  std::string dtype;              // as the file names it: U8 or F8_E4M3
};

class SafetensorsStore : public TensorStore {
 public:
  // For the tensors that find() refuses for their dtype alone.
  virtual ByteTensor find_bytes(const std::string& name) const = 0;
};

// Whether the folder has either of those files.
bool has_safetensors(const std::filesystem::path& folder);

// Opens the folder's kWeightsFile, or else the shards that its kWeightsIndex names; other files are ignored. Checks
// every header against its file, and reads no values.
std::unique_ptr<SafetensorsStore> open_safetensors(const std::filesystem::path& folder);

// The shard files that an index names. Throws unless each is a plain file name, which cannot escape the index's folder.
std::set<std::string> shard_names(const std::filesystem::path& index);

}  // namespace brinco
