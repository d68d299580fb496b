// A GGUF file, or its parts, seen as a transformers checkpoint: under the same keys, tensor names and shapes.
#pragma once

#include <filesystem>
#include <memory>

#include "base/tensor.h"
#include "formats/gguf/header.h"

namespace brinco::gguf {

struct Model {
  Metadata metadata;                     // as in the file
  ConfigValues config;                   // in place of config.json; its errors name the file's keys
  ConfigValues generation;               // in place of generation_config.json, for the sampling settings
  std::unique_ptr<TensorStore> tensors;  // a tensor's `name` is the file's
};

// Without `weights`, only the header of the first part is read, `tensors` is null and `config` holds just the type and
// the main sizes, so any architecture and tensor type will do. With them, throws for an architecture, a setting or a
// tensor that would not be honoured. Neither reads a matrix.
Model open_model(const std::filesystem::path& first_part, bool weights);

// The same for one file that is not in parts.
Model open_model(const Source& source, bool weights);

}  // namespace brinco::gguf
