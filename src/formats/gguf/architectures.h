// For each model family, undoes what llama.cpp's converter does to config.json and to the tensors.
#pragma once

#include <memory>

#include "formats/gguf/tensors.h"

namespace brinco::gguf {

// Reads model_type, vocab_size and the hidden size, where the metadata has them. For an unsupported architecture,
// model_type is its name in the file.
ConfigValues read_sizes(const Metadata& metadata);

// Throws unless the file holds a model of a supported architecture.
void check_architecture(const Metadata& metadata);

// Fills in the rest of the `config` that read_sizes returned, and gives the tensors their names in transformers.
std::unique_ptr<TensorStore> translate(const Metadata& metadata, Tensors tensors, ConfigValues& config);

}  // namespace brinco::gguf
