// Presents a GGUF model as a transformers checkpoint, with transformers' config keys, tensor names and shapes.
#pragma once

#include <filesystem>
#include <memory>

#include "base/tensor.h"
#include "formats/gguf/header.h"

namespace brinco::gguf {

struct Model {
  Metadata metadata;                     // as in the file, but in llama.cpp's layout if it had Ollama's
  ConfigValues config;                   // in place of config.json; its errors name the file's keys
  ConfigValues generation;               // in place of generation_config.json, for the sampling settings
  std::unique_ptr<TensorStore> tensors;  // looked up by transformers' names; Tensor::name is the name in the file
};

// If `weights` is false, only the first part's header is read, `tensors` is null, and `config` holds only the model
// type and main sizes. Any architecture and tensor type is then accepted. If it is true, this throws for an unsupported
// architecture, setting or tensor. In neither case is a weight matrix read.
Model open_model(const std::filesystem::path& first_part, bool weights);

// The same, for a model that is not split into parts.
Model open_model(const Source& source, bool weights);

}  // namespace brinco::gguf
