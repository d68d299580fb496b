#pragma once

#include <string>

#include "brinco/error.h"

namespace brinco {

// The field of the InvalidArgument that the action throws, or "nothing".
template <typename Action>
std::string refused_field(const Action& action) {
  try {
    action();
  } catch (const InvalidArgument& error) {
    return error.field();
  }
  return "nothing";
}

}  // namespace brinco
