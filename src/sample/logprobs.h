#pragma once

#include <span>

#include "brinco/request.h"

namespace brinco {

inline constexpr int kMaxTopLogprobs = 1024;

// The log-probabilities of the `chosen` token and of the `top` most likely tokens.
Logprobs logprobs_of(std::span<const float> logits, Token chosen, int top);

}  // namespace brinco
