#include "support/memory_tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backend/stored_block.h"
#include "base/hash.h"

namespace brinco::testing {

std::vector<DType> quantised_types() {
  std::vector<DType> types;
  for (int number = 0; number < kDTypes; ++number) {
    if (is_quantised(DType{number})) types.push_back(DType{number});
  }
  return types;
}

MemoryTensor::MemoryTensor(DType stored, std::vector<std::int64_t> dimensions, const std::vector<float>& values)
    : bytes_(values.size() * float_bytes(stored)) {
  type = stored;
  shape = std::move(dimensions);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint16_t half = type == DType::kF16 ? to_half(values[i]) : std::bit_cast<std::uint32_t>(values[i]) >> 16;
    std::memcpy(&bytes_[i * float_bytes(type)], type == DType::kF32 ? static_cast<const void*>(&values[i]) : &half,
                float_bytes(type));
  }
}

MemoryTensor MemoryTensor::random_blocks(DType stored, std::vector<std::int64_t> dimensions, double magnitude,
                                         const std::function<std::uint64_t()>& draw) {
  MemoryTensor tensor;
  tensor.type = stored;
  tensor.shape = std::move(dimensions);
  std::vector<std::byte>& bytes = tensor.bytes_;
  bytes.resize(stored_bytes(stored, tensor.shape[0] * tensor.shape[1]));
  for (std::size_t at = 0; at < bytes.size(); at += 8) {
    const std::uint64_t word = draw();
    std::memcpy(&bytes[at], &word, std::min<std::size_t>(8, bytes.size() - at));
  }
  if (stored == DType::kFP8) {
    std::ranges::replace_if(
        bytes, [](std::byte bits) { return is_fp8_nan(static_cast<std::uint8_t>(bits)); }, std::byte{});
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(Fp8Block)) {
      const auto scale = static_cast<float>(magnitude / 448 * (1 + static_cast<double>(mix(0, at) % 1000) / 1000));
      std::memcpy(&bytes[at], &scale, sizeof scale);
    }
    return tensor;
  }
  const Format format = format_of(stored);
  const double levels = 1 << (format.unsigned_bits() - 1);
  const int usual_step = stored == DType::kQ6_K ? 128 : (stored == DType::kQ2_K ? 16 : (format.coded ? 4 : 32));
  const double scale = magnitude / levels / (format.grouped ? usual_step : 1);
  const std::size_t size = stored_bytes(stored, stored_block(stored));
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    const double own = scale * (0.5 + static_cast<double>(mix(0, at) % 1000) / 1000);
    if (format.fp4) {
      bytes[at] = static_cast<std::byte>(std::clamp(std::ilogb(own), -128, 127) + 128);
      continue;
    }
    // The minimum centres the levels. Only the K types subtract theirs.
    const std::uint16_t halves[] = {to_half(static_cast<float>(own)),
                                    to_half(static_cast<float>(own * (levels - 0.5) * (format.grouped ? 1 : -1)))};
    std::memcpy(&bytes[at + scale_place(stored)], halves, format.scale_bytes());
  }
  return tensor;
}

void MemoryTensor::read(std::size_t first, std::size_t count, void* out) const {
  std::memcpy(out, bytes_.data() + stored_bytes(type, first), stored_bytes(type, count));
}

}  // namespace brinco::testing
