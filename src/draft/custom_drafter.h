#pragma once

#include <memory>

#include "brinco/drafter.h"
#include "draft/drafter.h"

namespace brinco {

inline constexpr int kMaxCustomDrafters = 4;

// A user's drafter as one of unknown cost, which is asked about the root alone. `number` is its place in
// EngineOptions::drafters.
std::unique_ptr<Drafter> adapt_drafter(std::shared_ptr<CustomDrafter> drafter, int number, int vocab);

}  // namespace brinco
