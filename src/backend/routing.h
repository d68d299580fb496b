// How a row chooses its experts. Backends on the host share this code.
#pragma once

#include <span>

#include "backend/backend.h"

namespace brinco {

// Fills `experts` with the ids of the highest scores, ascending, and `weights` with their softmax, whose total is
// summed in ascending id. A tie goes to the lowest id. The ids are valid and distinct even if scores are NaN.
void route_row(std::span<const float> scores, RouterSoftmax softmax, std::span<float> experts, float* weights);

// Chooses as route_row() does, by sigmoid(score) + bias. `bias` is the router's, or null. The total that normalises the
// weights is summed in ascending id.
void route_row_by_sigmoid(std::span<const float> scores, const SigmoidRouter& router, const float* bias,
                          std::span<float> experts, float* weights);

}  // namespace brinco
