#include "base/top_k.h"

#include <algorithm>
#include <limits>

namespace brinco {

std::span<Candidate> top_k(std::span<const float> logits, std::span<Candidate> best) {
  if (best.empty()) return best;
  constexpr std::size_t kGroup = 64;
  std::size_t filled = 0;
  float bar = -std::numeric_limits<float>::infinity();
  for (std::size_t first = 0; first < logits.size(); first += kGroup) {
    const std::size_t end = std::min(first + kGroup, logits.size());
    // Almost every group is below the bar, and this test of it vectorises.
    int above = 0;
    for (std::size_t id = first; id < end; ++id) above += logits[id] > bar ? 1 : 0;
    for (std::size_t id = first; above > 0 && id < end; ++id) {
      if (!(logits[id] > bar)) continue;
      filled = std::min(filled + 1, best.size());
      std::size_t at = filled - 1;
      for (; at > 0 && best[at - 1].logit < logits[id]; --at) best[at] = best[at - 1];
      best[at] = {static_cast<Token>(id), logits[id]};
      if (filled == best.size()) bar = best.back().logit;
    }
  }
  return best.first(filled);
}

}  // namespace brinco
