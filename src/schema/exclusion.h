// Enforces oneOf: a generated value must satisfy exactly one branch.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "schema/conjunctions.h"
#include "schema/grammar.h"

namespace brinco::schema {

// The shapes that come from one branch of a oneOf, and the choices of all its other branches.
struct Exclusion {
  std::vector<int> shapes;
  const Rule* branch;
  std::vector<std::pair<const Rule*, int>> other_branches;
};

// Ensures that no shape generates a value that another branch accepts. Where necessary it narrows the shape: an
// optional property becomes required or is never generated, or an array must be non-empty. Returns the pairs of
// branches for which that is not enough.
std::vector<Overlap> enforce_one_of(std::span<const Exclusion> exclusions, Grammar& grammar, Budget& budget);

}  // namespace brinco::schema
