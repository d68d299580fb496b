// How a row chooses its experts. Backends on the host share this code.
#pragma once

#include <span>

#include "backend/backend.h"

namespace brinco {

// Fills `experts` with the ids of the highest scores, ascending, and `weights` with their softmax, whose total is
// summed in ascending id. A tie goes to the lowest id. The ids are valid and distinct even if scores are NaN.
void route_row(std::span<const float> scores, RouterSoftmax softmax, std::span<float> experts, float* weights);

}  // namespace brinco
