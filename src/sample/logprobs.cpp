#include "sample/logprobs.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "base/math.h"
#include "base/top_k.h"

namespace brinco {

Logprobs logprobs_of(std::span<const float> logits, Token chosen, int top) {
  std::vector<Candidate> buffer(std::max(top, 1));
  const std::span<const Candidate> best = top_k(logits, buffer);
  const float highest = best.empty() ? 0 : best[0].logit;
  double total = 0;
  for (const float logit : logits) total += exp_f32(logit - highest);
  if (best.empty() || !std::isfinite(total)) fail("the model's logits are not finite, so it has no logprobs");
  const double normaliser = highest + log_f64(total);
  const auto entry = [&](Token token) { return TokenLogprob{token, static_cast<float>(logits[token] - normaliser)}; };
  Logprobs result{.chosen = entry(chosen)};
  for (int i = 0; i < top && i < std::ssize(best); ++i) result.top.push_back(entry(best[i].token));
  return result;
}

}  // namespace brinco
