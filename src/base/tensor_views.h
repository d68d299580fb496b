// Tensors that rearrange others as they are read. No value changes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace brinco {

using TensorView = std::unique_ptr<const Tensor>;

std::size_t values_in(const Tensor& tensor);

// Such as "[2, 3]".
std::string shape_text(const std::vector<std::int64_t>& shape);

// One matrix of a tensor that holds a list of them, or all of a tensor that is one matrix. `source` must outlive it.
TensorView matrix_in(const Tensor& source, int number = 0);

// Matrices of one type and width, one below the other.
TensorView stack_rows(std::vector<TensorView> parts);

// `matrix` must not have blocks. It is held whole from the first read on, since every row crosses all of it.
TensorView transpose(TensorView matrix);

// In each run of rows, the even ones come first and then the odd ones. `run` must be even, and must divide the number
// of rows. A vector's values count as rows.
TensorView deinterleave_rows(TensorView source, int run);

// From each `period` rows, the `count` rows from `first` on.
struct RowSlice {
  int period = 0;
  int first = 0;
  int count = 0;
};

// The rows of `matrix` must be whole periods.
TensorView slice_rows(TensorView matrix, RowSlice slice);

// The listed rows of `matrix`, in that order. Each must exist.
TensorView gather_rows(TensorView matrix, std::vector<int> rows);

// Gives a tensor that lacks one of its `dimensions` a size of 1 before its last. Any other is returned as it is.
TensorView unsqueeze(TensorView source, std::size_t dimensions);

}  // namespace brinco
