#pragma once

#include <cstdint>

namespace brinco {

using Token = std::int32_t;

}  // namespace brinco
