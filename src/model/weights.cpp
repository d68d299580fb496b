#include "model/weights.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <mutex>
#include <numeric>

#include "backend/quant.h"
#include "base/fail.h"
#include "base/half.h"

namespace brinco {
namespace {

std::size_t values_in(const Tensor& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), std::size_t{1}, std::multiplies<>());
}

std::string spell(const std::vector<std::int64_t>& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += cat(text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

void read_floats(const Tensor& tensor, std::size_t first, std::size_t count, float* out) {
  std::vector<std::byte> stored(count * float_bytes(tensor.type));
  tensor.read(first, count, stored.data());
  widen(tensor.type, stored.data(), count, out);
}

// Parts of unequal types read as F32, which holds them all exactly.
class Stacked final : public Tensor {
 public:
  explicit Stacked(std::vector<const Tensor*> parts) : parts_(std::move(parts)) {
    type = parts_[0]->type;
    shape = {0, parts_[0]->shape[1]};
    for (const Tensor* part : parts_) {
      shape[0] += part->shape[0];
      if (part->type != type) type = DType::kF32;
    }
  }

  void read(std::size_t first, std::size_t count, void* out) const override {
    auto* to = static_cast<std::byte*>(out);
    for (const Tensor* part : parts_) {
      const std::size_t skipped = std::min(first, values_in(*part));
      const std::size_t taken = std::min(count, values_in(*part) - skipped);
      if (taken > 0 && part->type == type) part->read(skipped, taken, to);
      if (taken > 0 && part->type != type) read_floats(*part, skipped, taken, reinterpret_cast<float*>(to));
      first -= skipped;
      count -= taken;
      to += taken * float_bytes(type);
    }
  }

 private:
  std::vector<const Tensor*> parts_;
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

const Tensor& Weights::require(const std::string& name, const std::vector<std::int64_t>& shape) {
  const Tensor* tensor = store_.find(name);
  if (tensor == nullptr) fail(store_.origin(), ": tensor ", name, " is missing");
  if (tensor->shape != shape) {
    fail(store_.origin(), ": tensor ", name, " has shape ", spell(tensor->shape), ", but config.json implies ",
         spell(shape));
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
  std::vector<char> left(kChunk * float_bytes(first->type));
  std::vector<char> right(left.size());
  for (std::size_t at = 0; at < values_in(*first) && left == right; at += kChunk) {
    first->read(at, std::min(kChunk, values_in(*first) - at), left.data());
    second->read(at, std::min(kChunk, values_in(*first) - at), right.data());
  }
  return left == right;
}

std::unique_ptr<Matrix> Weights::load(const Tensor& tensor, DType type) {
  bytes_ += tensor.shape[0] * block_bytes(type) * ceil_div(static_cast<int>(tensor.shape[1]), kBlock);
  return backend_ == nullptr ? nullptr : backend_->load(tensor, type);
}

std::unique_ptr<Matrix> Weights::matrix(const std::vector<Part>& parts, int inputs) {
  std::vector<const Tensor*> tensors;
  tensors.reserve(parts.size());
  for (const Part& part : parts) tensors.push_back(&require(part.name, {part.outputs, inputs}));
  const Stacked stacked(std::move(tensors));
  return load(stacked, format_.value_or(stacked.type));
}

std::unique_ptr<Matrix> Weights::transposed_matrix(const Part& part, int inputs) {
  const Transposed transposed(require(part.name, {inputs, part.outputs}));
  return load(transposed, format_.value_or(transposed.type));
}

std::unique_ptr<Matrix> Weights::float_matrix(const Part& part, int inputs) {
  const Tensor& tensor = require(part.name, {part.outputs, inputs});
  return load(tensor, tensor.type);
}

std::unique_ptr<Buffer> Weights::vector(const std::vector<Part>& parts) {
  std::vector<float> values;
  for (const Part& part : parts) {
    const Tensor& tensor = require(part.name, {part.outputs});
    bytes_ += part.outputs * sizeof(float);
    if (backend_ == nullptr) continue;
    values.resize(values.size() + part.outputs);
    read_floats(tensor, 0, part.outputs, &values[values.size() - part.outputs]);
  }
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
