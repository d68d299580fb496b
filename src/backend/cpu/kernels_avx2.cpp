// AVX2 with FMA and F16C.
#include "backend/cpu/avx2_narrow_product.h"
#include "backend/cpu/avx2_wide_product.h"
#include "backend/cpu/row_kernels.h"

namespace brinco::cpu {
namespace {

struct Avx2 : Avx2Vectors {
  template <DType kType>
  using Product =
      std::conditional_t<format_of(kType).unsigned_bits() == 8, WideProduct<Avx2, kType>, NarrowProduct<Avx2, kType>>;

  template <DType kType>
  using Activations = typename Product<kType>::Activations;

  template <DType kType>
  static void multiply_panel(const std::byte* panel, int blocks, const Activations<kType>* x, int rows, float* totals) {
    Product<kType>::multiply_panel(panel, blocks, x, rows, totals);
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = kernels_of<Avx2>("avx2");

}  // namespace brinco::cpu
