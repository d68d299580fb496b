#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace brinco {

// Called as a file downloads, on the thread that called Engine::load. `done` and `total` are bytes, and are equal in
// the last call. An exception thrown here ends the load and reaches the caller of Engine::load.
using DownloadProgress = std::function<void(const std::string& file, std::uint64_t done, std::uint64_t total)>;

}  // namespace brinco
