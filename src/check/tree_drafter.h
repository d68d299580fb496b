#pragma once

#include <memory>

#include "draft/drafter.h"

namespace brinco::check {

// Takes a request's prediction for its reply, and hides that among wrong branches, some of which it ranks first. So
// guesses are accepted from every part of a tree, and their keys must move, whatever a real drafter would get right.
std::unique_ptr<Drafter> make_tree_drafter(int vocab);

}  // namespace brinco::check
