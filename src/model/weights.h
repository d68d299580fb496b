#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "base/tensor_views.h"
#include "model/linear.h"

namespace brinco {

// The totals of all the weights that were asked for.
struct WeightTotals {
  std::size_t parameters = 0;
  std::size_t bytes = 0;         // in memory
  std::size_t expert_bytes = 0;  // of those, in experts
  DType stored = DType::kF32;    // the type that most parameters have in the file
};

// How a checkpoint lays out the matrices of its experts.
struct ExpertLayout {
  bool biases = false;       // each part has a tensor of [experts, outputs], with "_bias" after its name
  bool interleaved = false;  // the even outputs belong before the odd ones
  bool transposed = false;   // matrices are [inputs, outputs], except in MXFP4, whose blocks must run along the inputs
};

struct LookupTable {
  std::unique_ptr<Matrix> matrix;
  double parameters = 0;
  std::size_t bytes = 0;  // in memory
};

// Loads named tensors onto a backend, checking each shape. Without a backend it only checks and counts, and returns
// null matrices and buffers.
class Weights {
 public:
  struct Part {
    std::string name;
    int outputs;
    std::optional<RowSlice> slice{};  // for linear() without a bias: the outputs are these rows of a larger tensor
  };

  // Matrices are converted to `format` if one is given.
  Weights(const TensorStore& store, Backend* backend, std::optional<DType> format);

  // For sizing a model without its files. Every tensor that is asked for is taken to exist, in the float type `stored`.
  // has() is always false, so the config alone decides on optional tensors. If `scaled` is given, the experts have that
  // type instead, and if it is kFP8, so has each linear().
  static Weights assumed(DType stored, std::optional<DType> format, std::optional<DType> scaled = {});

  bool has(const std::string& name) const { return store_.find(name) != nullptr; }

  // Whether both exist with the same type, shape and bytes.
  bool equal(const std::string& a, const std::string& b) const;

  // A tensor of [outputs, inputs].
  std::unique_ptr<Matrix> matrix(const Part& part, int inputs);

  // The listed rows of such a tensor, in that order.
  std::unique_ptr<Matrix> gathered_matrix(const Part& part, int inputs, std::vector<int> rows);

  // A matrix that no file holds. It keeps its type.
  std::unique_ptr<Matrix> computed_matrix(const Tensor& tensor) { return load(tensor, tensor.type); }

  // Each part's ".weight" of [outputs, inputs] and, if asked, its ".bias", stacked so that one product serves them all.
  Linear linear(const std::vector<Part>& parts, int inputs, bool bias);

  // The same for one part, whose ".weight" holds floats as [inputs, outputs].
  Linear transposed_linear(const Part& part, int inputs);

  // A linear() for each of `experts`. A part's name is whole, and names a tensor of [experts, outputs,
  // inputs]. If it has a "*", it names one of [outputs, inputs] for each expert, whose number replaces the "*".
  ExpertLinear expert_linear(const std::vector<Part>& parts, int experts, int inputs, const ExpertLayout& layout = {});

  // A large table that is only looked up. It is converted only if that makes it smaller.
  LookupTable lookup_table(const Part& part, int inputs);

  // A small table that is never quantised.
  std::unique_ptr<Matrix> float_matrix(const Part& part, int inputs);

  // Tensors of [outputs], end to end.
  std::unique_ptr<Buffer> vector(const std::vector<Part>& parts);

  // For small tensors that a family transforms: the values of one, and a buffer that holds the result.
  std::vector<float> values(const std::string& name, const std::vector<std::int64_t>& shape);
  std::unique_ptr<Buffer> buffer(std::span<const float> values);

  WeightTotals totals() const;

 private:
  // `assumed` replaces the type that assumed() gives the tensor.
  const Tensor& require(const std::string& name, const std::vector<std::int64_t>& shape,
                        std::optional<DType> assumed = {});
  std::vector<TensorView> expert_matrices(const Part& part, int experts, int inputs, const ExpertLayout& layout);
  std::unique_ptr<Buffer> expert_biases(const std::vector<Part>& parts, int experts, bool interleaved);
  TensorView transposed(const Tensor& tensor, int number) const;
  std::unique_ptr<Matrix> load(const Tensor& tensor, DType type);
  std::unique_ptr<Matrix> load_stack(std::vector<TensorView> parts);

  const TensorStore& store_;
  Backend* backend_;
  std::optional<DType> format_;
  std::map<DType, std::size_t> parameters_;
  std::size_t bytes_ = 0;
  std::size_t expert_bytes_ = 0;
  std::optional<DType> assumed_type_;
  std::optional<DType> assumed_scaled_type_;
  std::vector<std::unique_ptr<Tensor>> assumed_tensors_;
};

}  // namespace brinco
