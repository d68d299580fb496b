#pragma once

#include <memory>

#include "base/clock.h"
#include "brinco/drafter.h"
#include "draft/drafter.h"

namespace brinco {

inline constexpr int kMaxCustomDrafters = kMaxDrafters - 3;  // beside model, lookup and schema

// A user's drafter as a free one, which is asked about the root alone. Nobody can say beforehand what it costs, so it
// keeps an account: under the controller it sits rounds out while it has taken more time than it has saved.
// `number` is its place in EngineOptions::drafters.
std::unique_ptr<Drafter> adapt_drafter(std::shared_ptr<CustomDrafter> drafter, int number, int vocab,
                                       const Clock& clock);

}  // namespace brinco
