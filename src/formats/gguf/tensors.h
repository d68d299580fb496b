// The tensors of a GGUF model, read from the file on demand.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/tensor.h"
#include "formats/gguf/header.h"

namespace brinco::gguf {

// Keyed by the tensors' names in the GGUF file.
using Tensors = std::map<std::string, std::unique_ptr<const Tensor>>;

// Adds one file's tensors without reading their values. Throws if a tensor has an unsupported type, extends past the
// end of the file, overlaps another or is a duplicate.
void add_tensors(const std::vector<TensorEntry>& entries, const Source& source, Tensors& tensors);

// llama.cpp's rope rotates adjacent pairs, so its converter interleaves the two halves of each query and key head. This
// returns a view in transformers' order. Only whole rows move, so it is exact for every type. `head_dim` must be even,
// and must divide the number of rows, or of values in a bias.
std::unique_ptr<const Tensor> deinterleave_heads(std::unique_ptr<const Tensor> stored, int head_dim);

}  // namespace brinco::gguf
