// A model's configuration as flat keys and values, so that the core reads it without a JSON library.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>

namespace brinco {

// Nested objects and lists are joined with dots ("rope_scaling.factor", "layer_types.0"). A null is kept as
// std::monostate and reads as absent. Every getter throws, naming the file and the key, when the value has the wrong
// type, or is absent with no fallback.
struct ConfigValues {
  using Value = std::variant<std::monostate, bool, double, std::string>;

  std::string origin;  // the file's name, for error messages
  std::map<std::string, Value> values;
  std::map<std::string, std::string> spellings;  // the file's own name for each translated key, for error messages

  bool has(const std::string& key) const;
  bool is_null(const std::string& key) const;
  bool flag(const std::string& key, bool fallback) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;

  // A whole number from 1 to `most`.
  int count(const std::string& key, std::optional<int> fallback = {}, int most = 1 << 24) const;

  // Throws "<origin>: <key> <reason>", with every key in the message spelled as the file spells it.
  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const;
};

// Whether any key begins with `prefix`, even one whose value is null.
bool has_prefix(const ConfigValues& config, const std::string& prefix);

}  // namespace brinco
