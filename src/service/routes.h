#pragma once

#include <string_view>

namespace brinco::service {

enum class Route { kNone, kHealth, kMetrics, kModels, kModel, kChat, kCompletion, kTokenize, kDetokenize };

// The prefix /v1 and a final slash are optional.
Route find_route(std::string_view path);

// For the log, so it holds nothing that a client wrote.
std::string_view route_name(Route route);

inline bool generates(Route route) { return route == Route::kChat || route == Route::kCompletion; }

inline bool takes_body(Route route) {
  return generates(route) || route == Route::kTokenize || route == Route::kDetokenize;
}

}  // namespace brinco::service
