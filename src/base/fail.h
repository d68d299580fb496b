// Building messages and throwing them, without a formatting library.
#pragma once

#include <sstream>
#include <string>

#include "brinco/error.h"

namespace brinco {

template <typename... Parts>
std::string cat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(cat(parts...));
}

}  // namespace brinco
