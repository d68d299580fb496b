#pragma once

#include "service/fields.h"
#include "service/parsed_request.h"

namespace brinco::service {

// Sets each option of the table that the body gives, and records the name that it used. Throws RequestError.
void read_option_fields(const Fields& body, ParsedRequest& parsed);

}  // namespace brinco::service
