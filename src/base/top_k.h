#pragma once

#include <span>

#include "brinco/token.h"

namespace brinco {

struct Candidate {
  Token token = 0;
  float logit = 0;
};

// The order of every ranking: higher logits first, ties to the lowest id.
constexpr bool ranks_before(const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

// Fills `best` in rank order and returns the part filled. NaN and -infinity are never chosen. Meant for short lists.
std::span<Candidate> top_k(std::span<const float> logits, std::span<Candidate> best);

}  // namespace brinco
