#include "options/option.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"

namespace brinco::options {
namespace {

// Whole numbers are written in full, where a stream would round them to six digits.
std::string bound_text(double bound) {
  return bound == std::floor(bound) ? cat(static_cast<std::int64_t>(bound)) : cat(bound);
}

}  // namespace

std::string Range::text() const {
  if (std::isinf(least)) return "of at most " + bound_text(most);
  if (excludes_least) return cat("above ", bound_text(least), " and at most ", bound_text(most));
  return cat("from ", bound_text(least), " to ", bound_text(most));
}

std::string Option::long_flag() const {
  if (!flag.long_name.empty()) return std::string(flag.long_name);
  std::string spelled = "--" + name;
  std::ranges::replace(spelled, '_', '-');
  return spelled;
}

std::vector<std::string> Option::server_names() const {
  return server.names.empty() ? std::vector{name} : server.names;
}

std::string_view Option::type() const {
  // In the order of Member's alternatives.
  constexpr std::array kTypes{"bool",   "int",   "int",    "float",  "float",  "seed",       "text",
                              "schema", "texts", "tokens", "biases", "accept", "tool_choice"};
  static_assert(kTypes.size() == std::variant_size_v<Member>);
  Request request;
  return kTypes[member(request).index()];
}

std::string Option::expected() const {
  const std::map<std::string_view, std::string> by_type = {{"bool", "true or false"},
                                                           {"int", "a whole number " + range.text()},
                                                           {"float", "a number " + range.text()},
                                                           {"seed", "a whole number from 0 to 2^64 - 1"},
                                                           {"text", "a string"},
                                                           {"schema", "a JSON schema"},
                                                           {"texts", "a string or a list of strings"},
                                                           {"tokens", "a list of token ids"},
                                                           {"biases", "token ids, each with a number " + range.text()},
                                                           {"accept", "coupled or rejection"},
                                                           {"tool_choice", "auto, none, required or a named function"}};
  return by_type.at(type());
}

const Option* find(std::string_view name) {
  const std::span<const Option> all = table();
  const auto found = std::ranges::find(all, name, &Option::name);
  return found == all.end() ? nullptr : &*found;
}

}  // namespace brinco::options
