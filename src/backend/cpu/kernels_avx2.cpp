#include "backend/cpu/avx2.h"
#include "backend/cpu/row_kernels.h"

namespace brinco::cpu {

constinit const Kernels kAvx2Kernels = kernels_of<Avx2<false>>("avx2");

}  // namespace brinco::cpu
