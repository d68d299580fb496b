#pragma once

#include <filesystem>

#include "base/config_values.h"

namespace brinco {

// Flattens a file such as config.json or generation_config.json, of at most 16 MiB.
ConfigValues read_config(const std::filesystem::path& file);

}  // namespace brinco
