// Parses a regular expression into a tree.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "schema/unicode_properties.h"

namespace brinco::schema {

inline constexpr int kUnbounded = -1;  // as Term::max

struct Term {
  enum class Kind { kSet, kSequence, kChoice, kRepeat, kStart, kEnd };
  Kind kind = Kind::kSequence;
  CharSet set{};
  std::vector<Term> parts{};
  int min = 0;
  int max = 0;
};

struct Lookahead {
  Term term;
  bool positive;
};

// Lookaheads that directly follow the opening ^ are appended to `lookaheads`. Errors name `path`.
Term parse_regex(std::string_view pattern, const std::string& path, std::vector<Lookahead>& lookaheads, Budget& budget);

}  // namespace brinco::schema
