// Finds markers in a text that may still grow.
#pragma once

#include <initializer_list>
#include <string_view>

namespace brinco::chat {

// Whether a special token of this spelling would be a part of the marker.
inline bool holds_token(std::string_view marker, std::string_view piece) {
  return (piece.starts_with('<') || piece.starts_with('[')) && marker.find(piece) != std::string_view::npos;
}

struct FoundMarker {
  std::size_t at = 0;       // where it starts or may be starting; the size of the text if neither
  std::string_view marker;  // empty unless it is whole
};

// The first place at which one of the markers stands, or at which the text ends with the start of one. Empty markers
// are ignored.
inline FoundMarker find_marker(std::string_view text, std::initializer_list<std::string_view> markers) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    bool may_start = false;
    for (const std::string_view marker : markers) {
      if (marker.empty() || marker.front() != rest.front()) continue;
      if (rest.starts_with(marker)) return {at, marker};
      may_start = may_start || marker.starts_with(rest);
    }
    if (may_start) return {at, {}};
  }
  return {text.size(), {}};
}

}  // namespace brinco::chat
