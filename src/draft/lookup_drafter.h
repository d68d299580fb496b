#pragma once

#include <memory>

#include "draft/drafter.h"

namespace brinco {

// Guesses that text goes on as it did before: in the prompt, the reply so far, the prediction or earlier replies.
std::unique_ptr<Drafter> make_lookup_drafter();

}  // namespace brinco
