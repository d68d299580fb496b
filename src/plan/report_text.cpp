#include "plan/report_text.h"

#include <fmt/core.h>

#include <cmath>

#include "base/strings.h"

namespace brinco::plan::report {
namespace {

constexpr char kReplacement[] = "\uFFFD";

void append_escaped(char c, std::string& html) {
  switch (c) {
    case '&': html += "&amp;"; break;
    case '<': html += "&lt;"; break;
    case '>': html += "&gt;"; break;
    case '"': html += "&quot;"; break;
    case '\'': html += "&#39;"; break;
    case '\n':
    case '\t': html += c; break;
    default: html += static_cast<unsigned char>(c) < ' ' || c == '\x7f' ? kReplacement : std::string(1, c);
  }
}

std::string with_unit(double value, int digits, std::string_view unit) {
  return std::isfinite(value) ? fmt::format("{:.{}f}{}", value, digits, unit) : kDash;
}

// Two digits at least.
int digits_for(double value) { return value < 1 ? 2 : value < 10 ? 1 : 0; }

}  // namespace

std::string escape(std::string_view text) {
  std::string html;
  for (;;) {
    const std::size_t valid = valid_utf8_size(text);
    for (const char c : text.substr(0, valid)) append_escaped(c, html);
    if (valid == text.size()) return html;
    html += kReplacement;
    text.remove_prefix(valid + 1);
  }
}

std::string letter(int index) {
  constexpr int kLetters = 26;
  const std::string front = index < kLetters ? "" : letter(index / kLetters - 1);
  return front + static_cast<char>('A' + index % kLetters);
}

std::string decimal(double value, int digits) { return with_unit(value, digits, ""); }

std::string times(double ratio) { return with_unit(ratio, 2, "×"); }

std::string percent(double share) { return with_unit(100 * share, share > 0 && share < 0.1 ? 1 : 0, "%"); }

std::string duration(double seconds) {
  if (seconds >= 1) return with_unit(seconds, seconds < 10 ? 2 : 1, "&nbsp;s");
  return with_unit(1e3 * seconds, digits_for(1e3 * seconds), "&nbsp;ms");
}

std::string size(std::uint64_t bytes) {
  const double megabytes = static_cast<double>(bytes) / 1e6;
  if (megabytes >= 1e3) return with_unit(megabytes / 1e3, megabytes < 1e4 ? 2 : 1, "&nbsp;GB");
  return with_unit(megabytes, bytes == 0 ? 0 : digits_for(megabytes), "&nbsp;MB");
}

std::string counted(int count, std::string_view noun) {
  return fmt::format("{}&nbsp;{}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace brinco::plan::report
