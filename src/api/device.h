#pragma once

#include <memory>

#include "backend/backend.h"
#include "brinco/engine.h"

namespace brinco {

// The backend that options.device and options.threads name. Throws InvalidArgument for any option that can be refused
// without opening a model.
std::unique_ptr<Backend> make_backend(const EngineOptions& options);

}  // namespace brinco
