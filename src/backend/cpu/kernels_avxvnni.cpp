#include "backend/cpu/avx2.h"
#include "backend/cpu/row_kernels.h"

namespace brinco::cpu {

constinit const Kernels kAvxVnniKernels = kernels_of<Avx2<true>>("avxvnni");

}  // namespace brinco::cpu
