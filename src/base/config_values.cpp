#include "base/config_values.h"

#include <cmath>

#include "base/fail.h"

namespace brinco {
namespace {

template <typename T>
T get(const ConfigValues& config, const std::string& key, const std::optional<T>& fallback, const char* expected) {
  if (!config.has(key)) {
    if (!fallback) config.refuse(key, "is missing");
    return *fallback;
  }
  const T* value = std::get_if<T>(&config.values.at(key));
  if (value == nullptr) config.refuse(key, cat("must be ", expected));
  return *value;
}

}  // namespace

bool ConfigValues::has(const std::string& key) const { return values.contains(key) && !is_null(key); }

bool ConfigValues::is_null(const std::string& key) const {
  const auto found = values.find(key);
  return found != values.end() && std::holds_alternative<std::monostate>(found->second);
}

bool ConfigValues::flag(const std::string& key, bool fallback) const {
  return get<bool>(*this, key, fallback, "true or false");
}

double ConfigValues::number(const std::string& key, std::optional<double> fallback) const {
  return get<double>(*this, key, fallback, "a number");
}

std::string ConfigValues::text(const std::string& key, const std::optional<std::string>& fallback) const {
  return get<std::string>(*this, key, fallback, "a string");
}

int ConfigValues::count(const std::string& key, std::optional<int> fallback, int most) const {
  const double value = number(key, fallback);
  if (!(value >= 1 && value <= most) || value != std::floor(value)) {
    refuse(key, cat("must be a whole number from 1 to ", most, ", not ", value));
  }
  return static_cast<int>(value);
}

bool has_prefix(const ConfigValues& config, const std::string& prefix) {
  const auto next = config.values.lower_bound(prefix);
  return next != config.values.end() && next->first.starts_with(prefix);
}

void ConfigValues::refuse(const std::string& key, const std::string& reason) const {
  // The reason may mention other keys, so every word is translated.
  std::string message;
  std::istringstream words(key + " " + reason);
  for (std::string word; std::getline(words, word, ' ');) {
    const auto found = spellings.find(word);
    message += " " + (found != spellings.end() ? found->second : word);
  }
  fail(origin, ":", message);
}

}  // namespace brinco
