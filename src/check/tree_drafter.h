#pragma once

#include <memory>

#include "draft/drafter.h"

namespace brinco::check {

// Guesses the request's prediction along with wrong branches, some of which it ranks first. Accepted guesses then come
// from every part of a tree, and their cache entries must be moved, however well a real drafter would guess.
std::unique_ptr<Drafter> make_tree_drafter(int vocab);

}  // namespace brinco::check
