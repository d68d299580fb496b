#pragma once

#include "options/fields.h"

namespace brinco::service {

using options::Fields;
using options::Json;

}  // namespace brinco::service
