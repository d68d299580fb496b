#pragma once

#include <memory>

#include "backend/backend.h"

namespace brinco {
namespace cuda {
class Device;
}

// A backend on the first GPU. Throws if there is none. A row's bits depend on no other row, but differ from the
// reference's by rounding. `threads` is the number of host threads that convert the weights.
std::unique_ptr<Backend> make_cuda_backend(int threads);

// The same on any device.
std::unique_ptr<Backend> make_cuda_backend(std::unique_ptr<cuda::Device> device, int threads);

}  // namespace brinco
