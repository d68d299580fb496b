// The sizes of a GPU's warps and loads.
#pragma once

#include <cstdint>

namespace brinco::cuda {

inline constexpr int kWarp = 32;

struct Dim3 {
  int x = 1;
  int y = 1;
  int z = 1;
};

// What a thread moves in one instruction: `kCount` values, aligned to their whole size.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T at[kCount];
};
using Word = Pack<std::uint32_t, 4>;
using Quad = Pack<float, 4>;

inline constexpr int kWordBytes = sizeof(Word);

}  // namespace brinco::cuda
