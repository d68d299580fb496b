// The tensors of a GGUF model, read in place, and a view that undoes the converter's order of rows.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/tensor.h"
#include "formats/gguf/header.h"

namespace brinco::gguf {

// By GGUF's names, which are also their `name`s.
using Tensors = std::map<std::string, std::unique_ptr<const Tensor>>;

// Adds one file's tensors, and reads no values. Throws if one has a type that cannot be run, does not lie within the
// file, overlaps another or is there already.
void add_tensors(const std::vector<TensorEntry>& entries, const Source& source, Tensors& tensors);

// The converter interleaves the two halves of each query and key head, since llama.cpp rotates neighbours. Rows only
// change places, so this is exact in every type. `head_dim` is even and divides the rows, or the values of a bias.
std::unique_ptr<const Tensor> with_heads_in_halves(std::unique_ptr<const Tensor> stored, int head_dim);

}  // namespace brinco::gguf
