// The interface through which the core reads weights, whatever their file format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace brinco {

// The quantised types are GGUF's. kFP8 is a float type with scales (fp8.h).
enum class DType {
  kF32,
  kF16,
  kBF16,
  kFP8,
  kQ8_0,
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kIQ4_NL,
  kIQ4_XS,
  kQ2_K,
  kQ3_K,
  kMXFP4,
  kIQ3_S,
  kIQ3_XXS,
  kIQ2_S,
  kIQ2_XS,
  kIQ2_XXS
};

// The layout of a type in a file: a block of `block` consecutive values of a row takes `bytes` bytes.
struct StoredType {
  const char* name;
  int block;
  int bytes;
};

// In the order of DType.
inline constexpr StoredType kStoredTypes[] = {
    {"f32", 1, 4},       {"f16", 1, 2},        {"bf16", 1, 2},      {"fp8", 64, 68},      {"q8_0", 32, 34},
    {"q4_0", 32, 18},    {"q4_1", 32, 20},     {"q5_0", 32, 22},    {"q5_1", 32, 24},     {"q4_k", 256, 144},
    {"q5_k", 256, 176},  {"q6_k", 256, 210},   {"iq4_nl", 32, 18},  {"iq4_xs", 256, 136}, {"q2_k", 256, 84},
    {"q3_k", 256, 110},  {"mxfp4", 32, 17},    {"iq3_s", 256, 110}, {"iq3_xxs", 256, 98}, {"iq2_s", 256, 82},
    {"iq2_xs", 256, 74}, {"iq2_xxs", 256, 66},
};
inline constexpr int kDTypes = sizeof kStoredTypes / sizeof(StoredType);

constexpr const char* dtype_name(DType type) { return kStoredTypes[static_cast<int>(type)].name; }
constexpr int stored_block(DType type) { return kStoredTypes[static_cast<int>(type)].block; }
constexpr bool is_quantised(DType type) { return type >= DType::kQ8_0; }

// The bytes that `values` values take in a file. `values` must be a multiple of the type's block size.
constexpr std::size_t stored_bytes(DType type, std::size_t values) {
  return values / stored_block(type) * kStoredTypes[static_cast<int>(type)].bytes;
}

// Bytes of one value of kF32, kF16 or kBF16.
constexpr std::size_t float_bytes(DType type) { return type == DType::kF32 ? 4 : 2; }

// A row-major tensor that is read piece by piece, so that loading never holds it whole. Rows are whole stored blocks.
class Tensor {
 public:
  virtual ~Tensor() = default;

  // Copies `count` values in the stored type, starting at value number `first`. Both must be multiples of the type's
  // block size. Thread-safe. Throws if the file cannot be read.
  virtual void read(std::size_t first, std::size_t count, void* out) const = 0;

  std::string name;
  DType type = DType::kF32;
  std::vector<std::int64_t> shape;
};

// The named tensors of one checkpoint.
class TensorStore {
 public:
  virtual ~TensorStore() = default;

  // Returns null if there is no such tensor. The pointer is valid as long as the store. Throws if the tensor's type is
  // not supported.
  virtual const Tensor* find(const std::string& name) const = 0;

  // The file's name, for error messages.
  virtual std::string origin() const = 0;
};

}  // namespace brinco
