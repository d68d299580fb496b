#include "backend/routing.h"

#include <algorithm>
#include <array>

#include "backend/arithmetic.h"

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

void route_row_by_sigmoid(std::span<const float> scores, const SigmoidRouter& router, const float* bias,
                          std::span<float> experts, float* weights) {
  const auto sigmoid = [&](std::size_t id) { return activation_of(Activation::kSigmoid, scores[id]); };
  std::array<float, kMaxExperts> ranked{};
  for (std::size_t id = 0; id < scores.size(); ++id)
    ranked[id] = bias != nullptr ? sigmoid(id) + bias[id] : sigmoid(id);
  route_row(std::span(ranked).first(scores.size()), RouterSoftmax::kOverChosen, experts, weights);

  float total = 0;
  for (std::size_t i = 0; i < experts.size(); ++i) {
    weights[i] = sigmoid(static_cast<std::size_t>(experts[i]));
    total += weights[i];
  }
  constexpr float kEpsilon = 1e-6F;  // as in transformers
  const float divisor = router.normalises ? total + kEpsilon : 1;
  for (std::size_t i = 0; i < experts.size(); ++i) weights[i] = weights[i] / divisor * router.scale;
}

}  // namespace brinco
