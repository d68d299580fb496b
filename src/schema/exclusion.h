// The "exactly one" of oneOf.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "schema/grammar.h"

namespace brinco::schema {

// The shapes that come from one branch of a oneOf, and the choices that its other branches make.
struct Exclusion {
  std::vector<int> shapes;
  std::vector<int> rivals;
  std::string path;
};

// Makes sure that no shape writes a value of its rivals, by narrowing it if need be: an optional property becomes
// required or is left out, or an array is never empty. Refuses the schema where that is not enough.
void enforce(std::span<const Exclusion> exclusions, Grammar& grammar, Budget& budget);

}  // namespace brinco::schema
