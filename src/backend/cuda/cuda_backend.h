#pragma once

#include <memory>

#include "backend/backend.h"

namespace brinco {
namespace cuda {
class Device;
}

// On the first GPU; throws the reason if there is none. Its bits depend on no other row, but differ from the
// reference's by rounding. `threads` convert the weights.
std::unique_ptr<Backend> make_cuda_backend(int threads);

// The same on any device.
std::unique_ptr<Backend> make_cuda_backend(std::unique_ptr<cuda::Device> device, int threads);

}  // namespace brinco
