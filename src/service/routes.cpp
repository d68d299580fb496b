#include "service/routes.h"

#include <utility>

namespace brinco::service {
namespace {

constexpr std::pair<std::string_view, Route> kRoutes[] = {
    {"/health", Route::kHealth},         {"/metrics", Route::kMetrics},        {"/models", Route::kModels},
    {"/chat/completions", Route::kChat}, {"/completions", Route::kCompletion}, {"/tokenize", Route::kTokenize},
    {"/detokenize", Route::kDetokenize}};

}  // namespace

Route find_route(std::string_view path) {
  if (path.starts_with("/v1/")) path.remove_prefix(3);
  if (path.ends_with('/')) path.remove_suffix(1);
  for (const auto& [name, route] : kRoutes) {
    if (path == name) return route;
  }
  return path.starts_with("/models/") ? Route::kModel : Route::kNone;
}

std::string_view route_name(Route route) {
  for (const auto& [name, known] : kRoutes) {
    if (route == known) return name;
  }
  return route == Route::kModel ? "/models/NAME" : "an unknown path";
}

}  // namespace brinco::service
