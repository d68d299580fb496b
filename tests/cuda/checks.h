// A minimal test framework, since a machine with a GPU may not have GoogleTest.
#pragma once

#include <cstdio>
#include <exception>
#include <functional>
#include <string>
#include <vector>

#include "base/fail.h"

namespace brinco::testing {

// A check fails by throwing.
struct Check {
  std::string name;
  std::function<void()> run;
};

// Returns the exit status.
inline int run_checks(const std::vector<Check>& checks) {
  std::size_t failures = 0;
  for (const Check& check : checks) {
    try {
      check.run();
    } catch (const std::exception& error) {
      std::puts(cat(check.name, ": ", error.what()).c_str());
      ++failures;
    }
  }
  std::puts(cat(checks.size() - failures, " passed, ", failures, " failed").c_str());
  return failures == 0 ? 0 : 1;
}

inline void expect_error(const std::string& part, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (std::string(error.what()).find(part) != std::string::npos) return;
    fail("expected an error with \"", part, "\", and got: ", error.what());
  }
  fail("expected an error with \"", part, "\", and got none");
}

}  // namespace brinco::testing
