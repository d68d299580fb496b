#include "cli/serve_keys.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/fail.h"
#include "cli/text_input.h"
#include "cli/usage_error.h"

namespace brinco::cli {
namespace {

// Clients disagree on how to put anything else in a header.
bool is_sendable(std::string_view key) {
  return std::ranges::all_of(key, [](char letter) { return letter >= ' ' && letter <= '~'; });
}

std::string one_key(std::string_view given, const char* origin) {
  const std::string_view key = trim(given);
  if (key.empty()) throw UsageError(cat(origin, ": the key is empty"));
  if (!is_sendable(key)) throw UsageError(cat(origin, ": a key must be printable ASCII"));
  return std::string(key);
}

void add_file(const std::string& path, std::vector<std::string>& keys) {
  std::string text = read_text(path);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::ranges::replace(text, '\t', ' ');
  const std::size_t before = keys.size();
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    const std::string_view key = trim(std::string_view(line).substr(0, line.find(" #")));
    if (key.empty() || key.starts_with('#')) continue;
    if (!is_sendable(key)) fail(input_name(path), ", line ", number, ": a key must be printable ASCII");
    keys.emplace_back(key);
  }
  if (keys.size() == before) fail(input_name(path), ": it holds no API key");
}

}  // namespace

std::vector<std::string> read_api_keys(const std::vector<std::string>& given, const std::vector<std::string>& files) {
  std::vector<std::string> keys;
  keys.reserve(given.size());
  for (const std::string& key : given) keys.push_back(one_key(key, "--api-key"));
  for (const std::string& path : files) add_file(path, keys);
  if (const char* key = std::getenv("BRINCO_API_KEY")) keys.push_back(one_key(key, "BRINCO_API_KEY"));
  return keys;
}

}  // namespace brinco::cli
