#pragma once

#include <memory>

#include "draft/drafter.h"

namespace brinco {

// Guesses the text that a request's constraint forces.
std::unique_ptr<Drafter> make_schema_drafter();

// Takes back a drafter's votes for tokens that the request's constraint forbids, so that they get no row.
void strike_illegal_votes(Draft& draft, int slot);

}  // namespace brinco
