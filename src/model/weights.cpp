#include "model/weights.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/stored_block.h"
#include "base/fail.h"

namespace brinco {
namespace {

void append_floats(const Tensor& vector, std::vector<float>& values) {
  const auto count = static_cast<int>(values_in(vector));
  std::vector<std::byte> stored(stored_bytes(vector.type, count));
  vector.read(0, count, stored.data());
  for (int first = 0; first < count; first += kBlock) {
    float block[kBlock];
    read_values(vector.type, stored.data(), count, first / kBlock, block);
    values.insert(values.end(), block, block + std::min(kBlock, count - first));
  }
}

class ZeroTensor final : public Tensor {
 public:
  ZeroTensor(DType stored, const std::vector<std::int64_t>& dimensions) {
    type = stored;
    shape = dimensions;
  }

  void read(std::size_t /*first*/, std::size_t count, void* out) const override {
    std::memset(out, 0, stored_bytes(type, count));
  }
};

class EmptyTensorStore final : public TensorStore {
 public:
  const Tensor* find(const std::string& /*name*/) const override { return nullptr; }
  std::string origin() const override { return "a config without tensors"; }
};

}  // namespace

Weights::Weights(const TensorStore& store, Backend* backend, std::optional<DType> format)
    : store_(store), backend_(backend), format_(format) {}

Weights Weights::assumed(DType stored, std::optional<DType> format, std::optional<DType> scaled) {
  static const EmptyTensorStore kNoTensors{};
  Weights weights(kNoTensors, nullptr, format);
  weights.assumed_type_ = stored;
  weights.assumed_scaled_type_ = scaled;
  return weights;
}

const Tensor& Weights::require(const std::string& name, const std::vector<std::int64_t>& shape,
                               std::optional<DType> assumed) {
  const Tensor* tensor = store_.find(name);
  if (assumed_type_) {
    tensor = assumed_tensors_.emplace_back(std::make_unique<ZeroTensor>(assumed.value_or(*assumed_type_), shape)).get();
  }
  if (tensor == nullptr) fail(store_.origin(), ": tensor ", name, " is missing");
  if (tensor->shape != shape) {
    fail(store_.origin(), ": tensor ", tensor->name.empty() ? name : tensor->name, " has shape ",
         shape_text(tensor->shape), ", but the model's settings imply ", shape_text(shape));
  }
  parameters_[tensor->type] += values_in(*tensor);
  return *tensor;
}

bool Weights::equal(const std::string& a, const std::string& b) const {
  const Tensor* first = store_.find(a);
  const Tensor* second = store_.find(b);
  if (first == nullptr || second == nullptr || first->type != second->type || first->shape != second->shape) {
    return false;
  }
  constexpr std::size_t kChunk = 1 << 16;
  std::vector<char> left(stored_bytes(first->type, kChunk));
  std::vector<char> right(left.size());
  for (std::size_t at = 0; at < values_in(*first) && left == right; at += kChunk) {
    first->read(at, std::min(kChunk, values_in(*first) - at), left.data());
    second->read(at, std::min(kChunk, values_in(*first) - at), right.data());
  }
  return left == right;
}

std::unique_ptr<Matrix> Weights::load(const Tensor& tensor, DType type) {
  // Outputs are packed in whole panels, which adds up over many small experts.
  const std::size_t outputs = static_cast<std::size_t>(ceil_div(static_cast<int>(tensor.shape[0]), kBlock)) * kBlock;
  bytes_ += outputs * packed_bytes(type, ceil_div(static_cast<int>(tensor.shape[1]), kBlock));
  return backend_ == nullptr ? nullptr : backend_->load(tensor, type);
}

std::unique_ptr<Matrix> Weights::load_stack(std::vector<TensorView> parts) {
  const TensorView stacked = stack_rows(std::move(parts));
  return load(*stacked, format_.value_or(stacked->type));
}

std::unique_ptr<Matrix> Weights::matrix(const Part& part, int inputs) {
  const Tensor& tensor = require(part.name, {part.outputs, inputs});
  return load(tensor, format_.value_or(tensor.type));
}

std::unique_ptr<Matrix> Weights::gathered_matrix(const Part& part, int inputs, std::vector<int> rows) {
  const Tensor& tensor = require(part.name, {part.outputs, inputs});
  return load(*gather_rows(matrix_in(tensor), std::move(rows)), format_.value_or(tensor.type));
}

Linear Weights::linear(const std::vector<Part>& parts, int inputs, bool bias) {
  Linear linear{.inputs = inputs};
  const std::optional<DType> assumed = assumed_scaled_type_ == DType::kFP8 ? assumed_scaled_type_ : std::nullopt;
  std::vector<TensorView> tensors;
  std::vector<Part> biases;
  const auto end_piece = [&] {
    linear.pieces.push_back({load_stack(std::exchange(tensors, {})), bias ? vector(biases) : nullptr});
    biases.clear();
  };
  for (const Part& part : parts) {
    const int rows = part.slice ? part.outputs / part.slice->count * part.slice->period : part.outputs;
    const Tensor& tensor = require(part.name + ".weight", {rows, inputs}, assumed);
    parameters_[tensor.type] -= static_cast<std::size_t>(rows - part.outputs) * inputs;  // other slices count those
    if (!tensors.empty() && tensor.type != tensors.back()->type) end_piece();
    tensors.push_back(part.slice ? slice_rows(matrix_in(tensor), *part.slice) : matrix_in(tensor));
    linear.outputs += part.outputs;
    biases.push_back({part.name + ".bias", part.outputs});
  }
  end_piece();
  return linear;
}

TensorView Weights::transposed(const Tensor& tensor, int number) const {
  if (stored_block(tensor.type) > 1) {
    fail(store_.origin(), ": tensor ", tensor.name, " is stored transposed, which is not supported for ",
         dtype_name(tensor.type));
  }
  return transpose(matrix_in(tensor, number));
}

std::vector<TensorView> Weights::expert_matrices(const Part& part, int experts, int inputs,
                                                 const ExpertLayout& layout) {
  const std::size_t star = part.name.find('*');
  const Tensor* found = store_.find(part.name);
  const bool across = layout.transposed && (found != nullptr ? found->type : assumed_scaled_type_) != DType::kMXFP4;
  const int rows = across ? inputs : part.outputs;
  const int columns = across ? part.outputs : inputs;
  const Tensor* whole =
      star == std::string::npos ? &require(part.name, {experts, rows, columns}, assumed_scaled_type_) : nullptr;
  std::vector<TensorView> matrices;
  for (int expert = 0; expert < experts; ++expert) {
    const auto own_name = [&] { return std::string(part.name).replace(star, 1, std::to_string(expert)); };
    const Tensor& tensor = whole != nullptr ? *whole : require(own_name(), {rows, columns}, assumed_scaled_type_);
    const int number = whole != nullptr ? expert : 0;
    TensorView matrix = across ? transposed(tensor, number) : matrix_in(tensor, number);
    matrices.push_back(layout.interleaved ? deinterleave_rows(std::move(matrix), part.outputs) : std::move(matrix));
  }
  return matrices;
}

std::unique_ptr<Buffer> Weights::expert_biases(const std::vector<Part>& parts, int experts, bool interleaved) {
  std::vector<std::vector<float>> stored;
  stored.reserve(parts.size());
  for (const Part& part : parts) stored.push_back(values(part.name + "_bias", {experts, part.outputs}));
  const std::size_t step = interleaved ? 2 : 1;
  std::vector<float> biases;
  for (int expert = 0; expert < experts; ++expert) {
    for (const std::vector<float>& part : stored) {
      const std::size_t outputs = part.size() / experts;
      for (std::size_t first = 0; first < step; ++first) {
        for (std::size_t i = first; i < outputs; i += step) biases.push_back(part[expert * outputs + i]);
      }
    }
  }
  return buffer(biases);
}

ExpertLinear Weights::expert_linear(const std::vector<Part>& parts, int experts, int inputs,
                                    const ExpertLayout& layout) {
  const std::size_t bytes_before = bytes_;
  ExpertLinear linear{.inputs = inputs};
  std::vector<Part> pending;
  std::vector<std::vector<TensorView>> stacks(experts);  // each expert's matrices of the pending parts
  const auto end_piece = [&] {
    ExpertLinear::Piece& piece = linear.pieces.emplace_back();
    for (std::vector<TensorView>& stack : stacks) piece.weights.push_back(load_stack(std::exchange(stack, {})));
    if (layout.biases) piece.biases = expert_biases(pending, experts, layout.interleaved);
    pending.clear();
  };
  const auto same_type = [](const TensorView& matrix, const auto& stack) { return matrix->type == stack[0]->type; };
  for (const Part& part : parts) {
    std::vector<TensorView> matrices = expert_matrices(part, experts, inputs, layout);
    if (!pending.empty() && !std::ranges::equal(matrices, stacks, same_type)) end_piece();
    for (int expert = 0; expert < experts; ++expert) stacks[expert].push_back(std::move(matrices[expert]));
    pending.push_back(part);
    linear.outputs += part.outputs;
  }
  end_piece();
  expert_bytes_ += bytes_ - bytes_before;
  return linear;
}

Linear Weights::transposed_linear(const Part& part, int inputs) {
  const TensorView weight = transposed(require(part.name + ".weight", {inputs, part.outputs}), 0);
  Linear linear{.inputs = inputs, .outputs = part.outputs};
  linear.pieces.push_back(
      {load(*weight, format_.value_or(weight->type)), vector({{part.name + ".bias", part.outputs}})});
  return linear;
}

LookupTable Weights::lookup_table(const Part& part, int inputs) {
  const Tensor& tensor = require(part.name, {part.outputs, inputs});
  const int blocks = ceil_div(inputs, kBlock);
  const bool shrinks = format_ && packed_bytes(*format_, blocks) < packed_bytes(tensor.type, blocks);
  const std::size_t bytes_before = bytes_;
  std::unique_ptr<Matrix> matrix = load(tensor, shrinks ? *format_ : tensor.type);
  return {std::move(matrix), static_cast<double>(values_in(tensor)), bytes_ - bytes_before};
}

std::unique_ptr<Matrix> Weights::float_matrix(const Part& part, int inputs) {
  const Tensor& tensor = require(part.name, {part.outputs, inputs});
  return load(tensor, tensor.type);
}

std::unique_ptr<Buffer> Weights::vector(const std::vector<Part>& parts) {
  std::vector<float> values;
  for (const Part& part : parts) append_floats(require(part.name, {part.outputs}), values);
  return buffer(values);
}

std::vector<float> Weights::values(const std::string& name, const std::vector<std::int64_t>& shape) {
  std::vector<float> values;
  append_floats(require(name, shape), values);
  return values;
}

std::unique_ptr<Buffer> Weights::buffer(std::span<const float> values) {
  bytes_ += values.size_bytes();
  if (backend_ == nullptr) return nullptr;
  auto buffer = backend_->allocate(values.size());
  backend_->write(values, *buffer);
  return buffer;
}

WeightTotals Weights::totals() const {
  WeightTotals totals{.bytes = bytes_, .expert_bytes = expert_bytes_};
  std::size_t most = 0;
  for (const auto& [type, count] : parameters_) {
    totals.parameters += count;
    if (count > most) most = count, totals.stored = type;
  }
  return totals;
}

}  // namespace brinco
