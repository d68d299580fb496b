// What llama.cpp's converter makes of each family's config.json and tensors, run backwards.
#pragma once

#include <memory>

#include "formats/gguf/tensors.h"

namespace brinco::gguf {

// model_type, vocab_size and the width, as far as the metadata gives them. An architecture that cannot be run keeps
// its name.
ConfigValues read_sizes(const Metadata& metadata);

// Throws unless the file is a model of an architecture that can be run.
void check_architecture(const Metadata& metadata);

// Completes what read_sizes began, and gives the tensors their names in transformers.
std::unique_ptr<TensorStore> translate(const Metadata& metadata, Tensors tensors, ConfigValues& config);

}  // namespace brinco::gguf
