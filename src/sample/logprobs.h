#pragma once

#include <span>

#include "brinco/request.h"

namespace brinco {

inline constexpr int kMaxTopLogprobs = 1024;

// The log-softmax of `logits` at `chosen`, and at the `top` highest.
Logprobs logprobs_of(std::span<const float> logits, Token chosen, int top);

}  // namespace brinco
