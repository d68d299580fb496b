#pragma once

#include <exception>

#include "service/service.h"

namespace brinco::service {

// A RequestError has its own status. Running out of memory, here or in the engine, gives 503, and anything else 500.
Response error_response(const std::exception& error);

}  // namespace brinco::service
