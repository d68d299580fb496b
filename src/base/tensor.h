// How the core sees stored weights, whatever file they come from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace brinco {

enum class DType { kF32, kF16, kBF16, kQ8_0, kQ4_0 };

// "f32", "q8_0" and so on.
const char* dtype_name(DType type);

constexpr bool is_quantised(DType type) { return type == DType::kQ8_0 || type == DType::kQ4_0; }

// Bytes of one value of a float type.
constexpr std::size_t float_bytes(DType type) { return type == DType::kF32 ? 4 : 2; }

// A row-major tensor of F32, F16 or BF16 values that is read piece by piece, so that loading never holds it whole.
class Tensor {
 public:
  virtual ~Tensor() = default;

  // Copies `count` values, from value number `first` on, in the stored type. Thread-safe. Throws if the file fails.
  virtual void read(std::size_t first, std::size_t count, void* out) const = 0;

  std::string name;
  DType type = DType::kF32;
  std::vector<std::int64_t> shape;
};

// The named tensors of one checkpoint.
class TensorStore {
 public:
  virtual ~TensorStore() = default;

  // Null if absent; valid as long as the store. Throws if the tensor has a type that cannot be run.
  virtual const Tensor* find(const std::string& name) const = 0;

  // The file to name in errors.
  virtual std::string origin() const = 0;
};

}  // namespace brinco
