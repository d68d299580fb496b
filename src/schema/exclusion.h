// Enforces oneOf: a generated value must satisfy exactly one branch.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "schema/grammar.h"

namespace brinco::schema {

// The shapes that come from one branch of a oneOf, and the choices of all its other branches.
struct Exclusion {
  std::vector<int> shapes;
  std::vector<int> other_branches;
  std::string path;
};

// Ensures that no shape generates a value that another branch accepts. Where necessary it narrows the shape: an
// optional property becomes required or is never generated, or an array must be non-empty. Refuses the schema if that
// is not enough.
void enforce_one_of(std::span<const Exclusion> exclusions, Grammar& grammar, Budget& budget);

}  // namespace brinco::schema
