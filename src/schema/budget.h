// How a schema is refused, and the limit on the work of compiling one.
#pragma once

#include <cstddef>
#include <set>
#include <string>

#include "base/fail.h"

namespace brinco::schema {

// `path` is a JSON pointer into the schema, such as #/properties/age/minimum.
template <typename... Parts>
[[noreturn]] void refuse(const std::string& path, const Parts&... parts) {
  throw InvalidArgument("json_schema", cat(path, ": ", parts...));
}

// Counts abstract steps instead of time, so that every machine accepts the same schemas. Callers weight their work so
// that a step stands for about 10 nanoseconds and at most about 10 bytes of memory.
class Budget {
 public:
  // Tens of milliseconds. Ordinary schemas take under 100,000 steps.
  static constexpr std::size_t kMaxSteps = 4'000'000;

  // Sets the part of the schema to name in the error if the budget runs out.
  void enter(const std::string& path) { path_ = path; }

  void spend(std::size_t steps) {
    spent_ += steps;
    if (spent_ > kMaxSteps) refuse(path_, "the schema is too complex: it takes over ", kMaxSteps, " steps to compile");
  }

  // For work whose result is cached under `key`.
  void spend_once(const std::string& key, std::size_t steps) {
    if (paid_.insert(key).second) spend(steps);
  }

  std::size_t spent() const { return spent_; }

 private:
  std::set<std::string> paid_;
  std::size_t spent_ = 0;
  std::string path_ = "#";
};

}  // namespace brinco::schema
