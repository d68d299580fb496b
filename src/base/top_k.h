#pragma once

#include <span>

#include "brinco/token.h"

namespace brinco {

struct Candidate {
  Token token = 0;
  float logit = 0;
};

// The order that every ranking of tokens uses: higher logits first, and the lower id first in a tie.
constexpr bool ranks_before(const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

// Fills `best` with the highest logits in rank order, and returns the part that it filled. NaN and -infinity are never
// chosen. It uses insertion sort, so `best` should be short.
std::span<Candidate> top_k(std::span<const float> logits, std::span<Candidate> best);

}  // namespace brinco
