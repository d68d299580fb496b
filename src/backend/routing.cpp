#include "backend/routing.h"

#include <algorithm>
#include <array>

#include "base/math.h"

namespace brinco {

void route_row(std::span<const float> scores, RouterSoftmax softmax, std::span<float> experts, float* weights) {
  const auto count = static_cast<int>(scores.size());
  std::array<bool, kMaxExperts> chosen{};
  float highest = 0;
  for (std::size_t rank = 0; rank < experts.size(); ++rank) {
    auto best = static_cast<int>(std::ranges::find(chosen, false) - chosen.begin());
    for (int id = best + 1; id < count; ++id) {
      if (scores[id] > scores[best] && !chosen[id]) best = id;
    }
    chosen[best] = true;
    if (rank == 0) highest = scores[best];
  }

  float total = 0;
  int filled = 0;
  for (int id = 0; id < count; ++id) {
    if (!chosen[id] && softmax == RouterSoftmax::kOverChosen) continue;
    const float weight = exp_f32(scores[id] - highest);
    total += weight;
    if (!chosen[id]) continue;
    experts[filled] = static_cast<float>(id);
    weights[filled++] = weight;
  }
  for (int i = 0; i < filled; ++i) weights[i] /= total;
}

}  // namespace brinco
