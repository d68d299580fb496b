// How a schema is refused, and the limit on the work of compiling one.
#pragma once

#include <cstddef>
#include <string>

#include "base/fail.h"

namespace brinco::schema {

// `path` is a JSON pointer into the schema, such as #/properties/age/minimum.
template <typename... Parts>
[[noreturn]] void refuse(const std::string& path, const Parts&... parts) {
  throw InvalidArgument("json_schema", cat(path, ": ", parts...));
}

// Counts abstract steps instead of time, so that every machine accepts the same schemas. Callers weight their work so
// that a step stands for some nanoseconds and at most a few bytes of memory.
class Budget {
 public:
  // Sets the part of the schema to name in the error if the budget runs out.
  void enter(const std::string& path) { path_ = path; }

  void spend(std::size_t steps) {
    spent_ += steps;
    if (spent_ > kMaxSteps) refuse(path_, "the schema is too complex: it takes over ", kMaxSteps, " steps to compile");
  }

 private:
  static constexpr std::size_t kMaxSteps = 30'000'000;

  std::size_t spent_ = 0;
  std::string path_ = "#";
};

}  // namespace brinco::schema
