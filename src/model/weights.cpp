#include "model/weights.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <mutex>
#include <numeric>
#include <utility>

#include "backend/stored_block.h"
#include "base/fail.h"

namespace brinco {
namespace {

std::size_t values_in(const Tensor& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), std::size_t{1}, std::multiplies<>());
}

std::string shape_text(const std::vector<std::int64_t>& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += cat(text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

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

// Matrices of one type, one below the other.
class Stacked final : public Tensor {
 public:
  explicit Stacked(std::vector<const Tensor*> parts) : parts_(std::move(parts)) {
    type = parts_[0]->type;
    shape = {0, parts_[0]->shape[1]};
    for (const Tensor* part : parts_) shape[0] += part->shape[0];
  }

  void read(std::size_t first, std::size_t count, void* out) const override {
    auto* to = static_cast<std::byte*>(out);
    for (const Tensor* part : parts_) {
      const std::size_t skipped = std::min(first, values_in(*part));
      const std::size_t taken = std::min(count, values_in(*part) - skipped);
      if (taken > 0) part->read(skipped, taken, to);
      first -= skipped;
      count -= taken;
      to += stored_bytes(type, taken);
    }
  }

 private:
  std::vector<const Tensor*> parts_;
};

// One matrix of a tensor that holds a list of them, or all of a tensor that is one matrix.
class MatrixView final : public Tensor {
 public:
  MatrixView(const Tensor& source, int number) : Tensor(source), source_(&source) {
    shape.erase(shape.begin(), shape.end() - 2);
    offset_ = number * values_in(*this);
  }

  void read(std::size_t first, std::size_t count, void* out) const override {
    source_->read(offset_ + first, count, out);
  }

 private:
  const Tensor* source_;
  std::size_t offset_ = 0;
};

// Holds the source whole from the first read on, since every output row crosses all of it.
class Transposed final : public Tensor {
 public:
  explicit Transposed(const Tensor& source) : source_(source) {
    type = source.type;
    shape = {source.shape[1], source.shape[0]};
  }

  void read(std::size_t first, std::size_t count, void* out) const override {
    {
      const std::lock_guard lock(mutex_);
      if (bytes_.empty()) {
        std::vector<std::byte> bytes(values_in(source_) * float_bytes(type));
        source_.read(0, values_in(source_), bytes.data());
        bytes_ = std::move(bytes);
      }
    }
    type == DType::kF32 ? gather<4>(first, count, out) : gather<2>(first, count, out);
  }

 private:
  template <std::size_t kSize>
  void gather(std::size_t first, std::size_t count, void* out) const {
    const auto outputs = static_cast<std::size_t>(shape[0]);
    const auto inputs = static_cast<std::size_t>(shape[1]);
    for (std::size_t i = 0, output = first / inputs, input = first % inputs; i < count; ++i) {
      std::memcpy(static_cast<std::byte*>(out) + i * kSize, &bytes_[(input * outputs + output) * kSize], kSize);
      if (++input == inputs) input = 0, ++output;
    }
  }

  const Tensor& source_;
  mutable std::mutex mutex_;
  mutable std::vector<std::byte> bytes_;
};

}  // namespace

Weights::Weights(const TensorStore& store, Backend* backend, std::optional<DType> format)
    : store_(store), backend_(backend), format_(format) {}

Weights Weights::assumed(DType stored, std::optional<DType> format) {
  static const EmptyTensorStore kNoTensors{};
  Weights weights(kNoTensors, nullptr, format);
  weights.assumed_type_ = stored;
  return weights;
}

const Tensor& Weights::require(const std::string& name, const std::vector<std::int64_t>& shape) {
  const Tensor* tensor = store_.find(name);
  if (assumed_type_) tensor = assumed_tensors_.emplace_back(std::make_unique<ZeroTensor>(*assumed_type_, shape)).get();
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

std::unique_ptr<Matrix> Weights::matrix(const Part& part, int inputs) {
  const Tensor& tensor = require(part.name, {part.outputs, inputs});
  return load(tensor, format_.value_or(tensor.type));
}

Linear Weights::linear(const std::vector<Part>& parts, int inputs, bool bias) {
  Linear linear{.inputs = inputs};
  std::vector<const Tensor*> tensors;
  std::vector<Part> biases;
  const auto end_piece = [&] {
    const Stacked stacked(std::exchange(tensors, {}));
    linear.pieces.push_back({load(stacked, format_.value_or(stacked.type)), bias ? vector(biases) : nullptr});
    biases.clear();
  };
  for (const Part& part : parts) {
    const Tensor& tensor = require(part.name + ".weight", {part.outputs, inputs});
    if (!tensors.empty() && tensor.type != tensors.back()->type) end_piece();
    tensors.push_back(&tensor);
    linear.outputs += part.outputs;
    biases.push_back({part.name + ".bias", part.outputs});
  }
  end_piece();
  return linear;
}

ExpertLinear Weights::expert_linear(const std::vector<Part>& parts, int experts, int inputs) {
  using Views = std::vector<MatrixView>;  // of one part, for each expert
  const auto find_part = [&](const Part& part) {
    const std::size_t star = part.name.find('*');
    const Tensor* whole = star == std::string::npos ? &require(part.name, {experts, part.outputs, inputs}) : nullptr;
    Views views;
    views.reserve(experts);
    for (int expert = 0; expert < experts; ++expert) {
      if (whole != nullptr) {
        views.emplace_back(*whole, expert);
      } else {
        const std::string name = std::string(part.name).replace(star, 1, std::to_string(expert));
        views.emplace_back(require(name, {part.outputs, inputs}), 0);
      }
    }
    return views;
  };

  ExpertLinear linear{.inputs = inputs};
  std::vector<Views> pending;
  const auto end_piece = [&] {
    ExpertLinear::Piece& piece = linear.pieces.emplace_back();
    for (int expert = 0; expert < experts; ++expert) {
      std::vector<const Tensor*> tensors;
      tensors.reserve(pending.size());
      for (const Views& views : pending) tensors.push_back(&views[expert]);
      const Stacked stacked(std::move(tensors));
      piece.push_back(load(stacked, format_.value_or(stacked.type)));
    }
    pending.clear();
  };
  for (const Part& part : parts) {
    Views views = find_part(part);
    if (!pending.empty() && !std::ranges::equal(views, pending.back(), {}, &Tensor::type, &Tensor::type)) end_piece();
    pending.push_back(std::move(views));
    linear.outputs += part.outputs;
  }
  end_piece();
  return linear;
}

Linear Weights::transposed_linear(const Part& part, int inputs) {
  const Transposed transposed(require(part.name + ".weight", {inputs, part.outputs}));
  Linear linear{.inputs = inputs, .outputs = part.outputs};
  linear.pieces.push_back(
      {load(transposed, format_.value_or(transposed.type)), vector({{part.name + ".bias", part.outputs}})});
  return linear;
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
  WeightTotals totals{.bytes = bytes_};
  std::size_t most = 0;
  for (const auto& [type, count] : parameters_) {
    totals.parameters += count;
    if (count > most) most = count, totals.stored = type;
  }
  return totals;
}

}  // namespace brinco
