#include "formats/scaled_tensors.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <mutex>
#include <utility>

#include "base/fail.h"
#include "base/fp8.h"
#include "base/tensor_views.h"
#include "formats/names.h"

namespace brinco {
namespace {

constexpr std::size_t kMxfp4Block = stored_block(DType::kMXFP4);
constexpr std::int64_t kMxfp4NibbleBytes = kMxfp4Block / 2;

// The rows and the columns that share one scale.
using BlockSize = std::array<int, 2>;

// Without one in the config, a scale covers as much as the number of scales implies.
std::optional<BlockSize> read_block_size(const ConfigValues& config) {
  for (const auto& [key, value] : config.values) {
    const bool is_size = key.ends_with(".weight_block_size.0") || key.ends_with(".weights.block_structure.0");
    if (is_size && key.find("quantization_config.") != std::string::npos) {
      return BlockSize{config.count(key), config.count(key.substr(0, key.size() - 1) + "1")};
    }
  }
  return {};
}

class Mxfp4Tensor final : public Tensor {
 public:
  Mxfp4Tensor(const Tensor& nibbles, const Tensor& exponents) : nibbles_(nibbles), exponents_(exponents) {
    name = nibbles.name;
    type = DType::kMXFP4;
    shape = exponents.shape;
    shape.back() *= kMxfp4Block;
  }

  // The file has values 2i and 2i + 1 in byte i. GGUF's layout has values i and i + 16 there, after the exponent.
  void read(std::size_t first, std::size_t count, void* out) const override {
    std::vector<std::uint8_t> nibbles(count / 2);
    std::vector<std::uint8_t> exponents(count / kMxfp4Block);
    nibbles_.read(first / 2, nibbles.size(), nibbles.data());
    exponents_.read(first / kMxfp4Block, exponents.size(), exponents.data());
    const std::uint8_t* from = nibbles.data();
    auto* to = static_cast<std::uint8_t*>(out);
    for (const std::uint8_t exponent : exponents) {
      *to++ = exponent;
      for (int half = 0; half < 2; ++half, to += 8) {
        const std::uint64_t bytes = spread_nibbles(from + 4 * half) | spread_nibbles(from + 8 + 4 * half) << 4;
        std::memcpy(to, &bytes, sizeof bytes);
      }
      from += kMxfp4NibbleBytes;
    }
  }

 private:
  // Gives each nibble of four bytes a byte of its own.
  static std::uint64_t spread_nibbles(const std::uint8_t* bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes, 4);
    word = (word | word << 16) & 0x0000ffff0000ffffU;
    word = (word | word << 8) & 0x00ff00ff00ff00ffU;
    return (word | word << 4) & 0x0f0f0f0f0f0f0f0fU;
  }

  const Tensor& nibbles_;
  const Tensor& exponents_;
};

// A matrix, or a list of them. Each has a grid of scales, whose last row and column may cover less than the others.
class Fp8Tensor final : public Tensor {
 public:
  Fp8Tensor(const Tensor& bytes, const Tensor& scales, std::optional<BlockSize> block, std::string origin)
      : Tensor(bytes), bytes_(bytes), scales_(scales), origin_(std::move(origin)) {
    if (shape.size() < 2 || values_in(bytes) == 0) refuse("has dtype F8_E4M3, which is supported only for matrices");
    std::vector<std::int64_t> grid = scales.shape;
    if (grid.size() < shape.size()) grid.resize(shape.size(), 1);
    bool fits = grid.size() == shape.size() && std::equal(shape.begin(), shape.end() - 2, grid.begin());
    for (std::size_t side = 0; fits && side < 2; ++side) {
      const std::size_t at = shape.size() - 2 + side;
      sides_[side] = {.size = static_cast<std::size_t>(shape[at]), .scales = static_cast<std::size_t>(grid[at])};
      sides_[side].block = block_length(sides_[side], block ? (*block)[side] : 0);
      fits = sides_[side].block > 0;
    }
    if (!fits)
      refuse("has shape ", shape_text(shape), ", which its scales of ", shape_text(scales.shape), " do not fit");
    const Side& columns = sides_[1];
    type = columns.size % kFp8Block == 0 && columns.block % kFp8Block == 0 ? DType::kFP8 : DType::kF32;
  }

  void read(std::size_t first, std::size_t count, void* out) const override {
    if (count == 0) return;
    std::vector<std::uint8_t> values(count);
    bytes_.read(first, count, values.data());
    if (std::ranges::count_if(values, is_fp8_nan) > 0) refuse("holds a value that is not a number");
    const std::size_t width = sides_[1].size;
    const std::size_t first_scale = first_scale_of(first / width);
    const std::vector<float> scales =
        read_scales(first_scale, first_scale_of((first + count - 1) / width) + sides_[1].scales);
    auto* to = static_cast<std::byte*>(out);
    for (std::size_t i = 0; i < count; i += stored_block(type), to += stored_bytes(type, stored_block(type))) {
      const std::size_t at = first + i;
      const float scale = scales[first_scale_of(at / width) + at % width / sides_[1].block - first_scale];
      if (type == DType::kFP8) {
        Fp8Block block{.scale = scale};
        std::copy_n(&values[i], kFp8Block, block.values);
        std::memcpy(to, &block, sizeof block);
      } else {
        const float weight = from_fp8(values[i]) * scale;
        std::memcpy(to, &weight, sizeof weight);
      }
    }
  }

 private:
  struct Side {
    std::size_t size = 0;
    std::size_t scales = 0;
    std::size_t block = 0;
  };

  // How many values share a scale, or 0 if that is unclear. `configured` is 0 if the config does not say. Scales that
  // disagree with the config might be those of two matrices joined, with a short block in the middle.
  static std::size_t block_length(const Side& side, std::size_t configured) {
    if (configured > 0 && side.scales == (side.size + configured - 1) / configured) return configured;
    if (side.scales == 0 || side.size % side.scales != 0) return 0;
    const bool clear = configured == 0 || side.scales == 1 || side.scales == side.size || side.size <= configured;
    return clear ? side.size / side.scales : 0;
  }

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... reason) const {
    fail(origin_, ": tensor ", excerpt(name), " ", reason...);
  }

  // `row` counts through all the matrices.
  std::size_t first_scale_of(std::size_t row) const {
    const Side& rows = sides_[0];
    return (row / rows.size * rows.scales + row % rows.size / rows.block) * sides_[1].scales;
  }

  std::vector<float> read_scales(std::size_t first, std::size_t end) const {
    std::vector<float> scales(end - first);
    std::vector<std::byte> stored(stored_bytes(scales_.type, scales.size()));
    scales_.read(first, scales.size(), stored.data());
    widen(scales_.type, stored.data(), scales.size(), scales.data());
    for (const float scale : scales) {
      if (!(std::fabs(scale) <= kLargestFp8Scale)) refuse("has a scale of ", scale);
    }
    return scales;
  }

  const Tensor& bytes_;
  const Tensor& scales_;
  std::string origin_;
  std::array<Side, 2> sides_;  // rows, then columns
};

// Joins a tensor when it is first asked for, so that a fault in one that the model does not use stops nothing.
class JoiningStore final : public TensorStore {
 public:
  JoiningStore(std::unique_ptr<SafetensorsStore> stored, std::optional<BlockSize> block)
      : stored_(std::move(stored)), block_(block) {}

  const Tensor* find(const std::string& name) const override {
    const std::lock_guard lock(mutex_);
    if (const auto found = joined_.find(name); found != joined_.end()) return found->second.get();
    TensorView tensor = join_fp8(name);
    if (!tensor) tensor = join_mxfp4(name);
    return tensor ? (joined_[name] = std::move(tensor)).get() : stored_->find(name);
  }

  std::string origin() const override { return stored_->origin(); }

 private:
  TensorView join_fp8(const std::string& name) const {
    const ByteTensor values = stored_->find_bytes(name);
    if (values.dtype != "F8_E4M3") return nullptr;
    // Despite the first name, both multiply.
    for (const char* ending : {"_scale_inv", "_scale"}) {
      if (const Tensor* scales = stored_->find(name + ending)) {
        return std::make_unique<Fp8Tensor>(*values.bytes, *scales, block_, origin());
      }
    }
    fail(origin(), ": tensor ", name, " has dtype F8_E4M3, but its scales, ", name, "_scale_inv, are missing");
  }

  TensorView join_mxfp4(const std::string& name) const {
    const ByteTensor nibbles = stored_->find_bytes(name + "_blocks");
    if (nibbles.dtype != "U8") return nullptr;
    const ByteTensor exponents = stored_->find_bytes(name + "_scales");
    if (exponents.dtype != "U8") fail(origin(), ": tensor ", name, "_scales is missing, or its dtype is not U8");
    std::vector<std::int64_t> expected = exponents.bytes->shape;
    expected.push_back(kMxfp4NibbleBytes);
    if (expected.size() < 2 || values_in(*exponents.bytes) == 0 || nibbles.bytes->shape != expected) {
      fail(origin(), ": tensor ", name, "_blocks has shape ", shape_text(nibbles.bytes->shape),
           ", which its scales of ", shape_text(exponents.bytes->shape), " do not fit");
    }
    return std::make_unique<Mxfp4Tensor>(*nibbles.bytes, *exponents.bytes);
  }

  std::unique_ptr<SafetensorsStore> stored_;
  std::optional<BlockSize> block_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, TensorView> joined_;
};

}  // namespace

std::unique_ptr<TensorStore> join_scales(std::unique_ptr<SafetensorsStore> stored, const ConfigValues& config) {
  return std::make_unique<JoiningStore>(std::move(stored), read_block_size(config));
}

}  // namespace brinco
