#pragma once

#include <cstdint>

#include "api/describe.h"
#include "brinco/engine.h"

namespace brinco {

// The rows of the longest pass. Longer passes make prefill no faster, and make other requests wait longer.
inline constexpr int kMaxRows = 128;

// How an engine's memory is divided. It is fixed before any weight is converted.
struct MemoryPlan {
  int context = 0;
  int pages = 0;       // of each model's cache
  int idle_pages = 0;  // as in PagePool
  int contexts = 0;    // as in CacheLayout::size_for
  std::uint64_t weight_bytes = 0;
  std::uint64_t cache_bytes = 0;    // once every page, window and state has been used
  std::uint64_t working_bytes = 0;  // buffers, the program, and what a server holds for its requests

  std::uint64_t total_bytes() const { return weight_bytes + cache_bytes + working_bytes; }
};

// `draft` may be null. `available` is what the system or the GPU has, in bytes. Throws with the figures if the
// models do not fit.
MemoryPlan plan_memory(const Description& target, const Description* draft, const EngineOptions& options,
                       std::uint64_t available, bool on_gpu = false);

}  // namespace brinco
