// Whether the rejection rule keeps the target's distribution.
//
// A real model would take a pass for each draw. So both models are replaced by ones that give, at every position, the
// logits that the real ones gave at one. The engine and the drafter run on them unchanged, and under a correct rule
// their tokens are independent draws from the target's distribution there.
#pragma once

#include <vector>

#include "check/check.h"

namespace brinco::check {

// What the models made of one position of a reply.
struct Moment {
  int position = 0;
  std::vector<Token> lead;  // the last few tokens before it
  std::vector<float> target;
  std::vector<float> draft;  // empty if there is no draft model; lookup then guesses
};

// One run for each of two sampling settings, on the moments where the target is least sure.
std::vector<Run> test_rejection_rule(const Subject& subject, const Options& options, std::span<const Moment> moments);

}  // namespace brinco::check
