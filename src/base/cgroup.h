#pragma once

#include <filesystem>

namespace brinco {

// The bytes that the cgroup in `folder`, of version 1 or 2, may still allocate before it is throttled or killed.
// Infinite if it has no limit. available_memory() applies it to this process's cgroups.
double cgroup_memory_left(const std::filesystem::path& folder);

}  // namespace brinco
