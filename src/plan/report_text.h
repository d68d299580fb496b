// Text and figures as the report writes them. Every result is HTML.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace brinco::plan::report {

// Any bytes as text, for an element or a quoted attribute. Control characters and broken UTF-8 become U+FFFD.
std::string escape(std::string_view text);

// Candidates go by A, B, ..., Z, AA, since their names are too long for a chart.
std::string letter(int index);

// A figure that is not finite becomes a dash.
std::string decimal(double value, int digits);
std::string times(double ratio);
std::string percent(double share);
std::string duration(double seconds);
std::string size(std::uint64_t bytes);
std::string counted(int count, std::string_view noun);

inline constexpr char kDash[] = "–";

}  // namespace brinco::plan::report
