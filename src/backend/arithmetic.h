// Formulas that backends share to the bit, on floats or compiler vectors of floats. A GPU can call the constexpr ones.
#pragma once

#include <cstdint>
#include <limits>

#include "backend/backend.h"
#include "base/math.h"

namespace brinco {

// A long sum adds term i to lane i % kSumLanes in ascending order, then folds the lanes in halves.
inline constexpr int kSumLanes = 16;

[[gnu::always_inline]] inline float fold_lanes(float* lanes) {
  for (int half = kSumLanes / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

// cap * tanh(x / cap). exp_f32 is never infinite, so neither is the quotient.
template <typename Float = float, typename Bits = std::uint32_t>
[[gnu::always_inline]] constexpr Float soft_capped(Float x, float cap) {
  const Float power = exp_f32<Float, Bits>(x * (2 / cap));
  return (power - 1.0F) / (power + 1.0F) * cap;
}

template <typename Float = float, typename Bits = std::uint32_t>
[[gnu::always_inline]] constexpr Float activation_of(Activation activation, Float x) {
  if (activation == Activation::kRelu) return x < 0.0F ? Float{} : x;
  if (activation == Activation::kIdentity) return x;
  if (activation == Activation::kSigmoid) return 1.0F / (exp_f32<Float, Bits>(-x) + 1.0F);
  // In GELU, (1 + tanh u) / 2 is the logistic function of 2u. The last constant is 2 * sqrt(2 / pi).
  const Float argument = activation == Activation::kSilu ? x : (x * x * x * 0.044715F + x) * 1.5957691216F;
  return x / (exp_f32<Float, Bits>(-argument) + 1.0F);
}

template <typename Float = float, typename Bits = std::uint32_t>
[[gnu::always_inline]] constexpr Float clamped_gating_of(ClampedGating gating, Float gate, Float up) {
  const Float limit = Float{} + gating.limit;
  const Float g = gate > limit ? limit : gate;
  const Float u = up > limit ? limit : (up < -limit ? -limit : up);
  return g / (exp_f32<Float, Bits>(g * -gating.alpha) + 1.0F) * (u + 1.0F);
}

// A sink with this score adds nothing to the softmax's total.
inline constexpr float kNoSink = -std::numeric_limits<float>::infinity();

// The first position that a row at `position` attends to.
constexpr int window_start(const Attention& attention, int position) {
  return attention.window > 0 && position >= attention.window ? position + 1 - attention.window : 0;
}

}  // namespace brinco
