#pragma once

#include <exception>
#include <new>

namespace brinco {

// The message of a request that the engine ended because an allocation failed. A std::string holds it without
// allocating.
inline constexpr char kOutOfMemory[] = "out of memory";

inline const char* message_of(const std::exception& error) {
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? kOutOfMemory : error.what();
}

}  // namespace brinco
