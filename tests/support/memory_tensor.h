#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/tensor.h"

namespace brinco::testing {

std::vector<DType> quantised_types();

// A tensor in memory.
class MemoryTensor final : public Tensor {
 public:
  MemoryTensor(DType stored, std::vector<std::int64_t> dimensions, const std::vector<float>& values);
  void read(std::size_t first, std::size_t count, void* out) const override;

  // A quantised or FP8 matrix whose bytes come from `draw`, except for scales that keep its values within about
  // `magnitude`.
  static MemoryTensor random_blocks(DType stored, std::vector<std::int64_t> dimensions, double magnitude,
                                    const std::function<std::uint64_t()>& draw);

 private:
  MemoryTensor() = default;

  std::vector<std::byte> bytes_;
};

}  // namespace brinco::testing
