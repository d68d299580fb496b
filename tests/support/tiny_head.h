// Trained heads with random weights, for any tiny model.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "model/model.h"

namespace brinco::testing {

// The kinds that can draft for a family.
std::vector<std::string> tiny_head_kinds(const std::string& family);

// The target with a head of that kind attached, or as it is if `kind` is empty.
std::unique_ptr<Model> with_tiny_head(std::unique_ptr<Model> target, const std::string& kind, Backend& backend,
                                      std::uint64_t seed);

}  // namespace brinco::testing
