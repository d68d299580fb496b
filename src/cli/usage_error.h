#pragma once

#include "brinco/error.h"

namespace brinco::cli {

// Wrong usage, which exits with status 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

}  // namespace brinco::cli
