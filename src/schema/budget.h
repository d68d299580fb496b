// Refusing a schema, and the limit on the work that one may take.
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

// Counts steps, not time, so that a schema is taken or refused alike on every machine. A step is some nanoseconds and
// at most a few bytes.
class Budget {
 public:
  // Names the part of the schema that the next steps are for.
  void enter(const std::string& path) { path_ = path; }

  void spend(std::size_t steps) {
    spent_ += steps;
    if (spent_ > kSteps) refuse(path_, "the schema is too complex: it takes over ", kSteps, " steps to compile");
  }

 private:
  static constexpr std::size_t kSteps = 30'000'000;

  std::size_t spent_ = 0;
  std::string path_ = "#";
};

}  // namespace brinco::schema
