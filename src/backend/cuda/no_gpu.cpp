// Stands in for gpu.cu in a build without CUDA.
#include "backend/cuda/device.h"
#include "brinco/error.h"

namespace brinco::cuda {

std::unique_ptr<Device> open_gpu() {
  throw InvalidArgument("device",
                        "this build has no CUDA backend; with nvcc installed, \"cmake --preset cuda && cmake --build "
                        "build-cuda\" makes build-cuda/brinco, which has");
}

}  // namespace brinco::cuda
