#include "base/top_k.h"

#include <algorithm>
#include <limits>

namespace brinco {

std::span<Candidate> top_k(std::span<const float> logits, std::span<Candidate> best) {
  if (best.empty()) return best;
  constexpr std::size_t kGroup = 64;
  std::size_t filled = 0;
  float threshold = -std::numeric_limits<float>::infinity();
  for (std::size_t first = 0; first < logits.size(); first += kGroup) {
    const std::size_t end = std::min(first + kGroup, logits.size());
    // Most groups have no logit above the threshold. This loop vectorises, so they are skipped quickly.
    int above = 0;
    for (std::size_t id = first; id < end; ++id) above += logits[id] > threshold ? 1 : 0;
    for (std::size_t id = first; above > 0 && id < end; ++id) {
      if (!(logits[id] > threshold)) continue;
      filled = std::min(filled + 1, best.size());
      std::size_t at = filled - 1;
      for (; at > 0 && best[at - 1].logit < logits[id]; --at) best[at] = best[at - 1];
      best[at] = {static_cast<Token>(id), logits[id]};
      if (filled == best.size()) threshold = best.back().logit;
    }
  }
  return best.first(filled);
}

}  // namespace brinco
