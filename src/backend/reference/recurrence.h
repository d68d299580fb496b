// The specification of the recurrent operations, as Backend declares them.
#pragma once

#include "backend/recurrence.h"

namespace brinco::reference {

void convolve(const Convolution& convolution, Rows x, const Batch& batch, const StateView& view, Rows out);
void run_delta_rule(const DeltaRule& rule, const DeltaInputs& inputs, const Batch& batch, const StateView& view,
                    Rows out);

}  // namespace brinco::reference
