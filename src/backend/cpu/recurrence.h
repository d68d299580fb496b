// The recurrent operations, as Backend declares them. Each is one job for the pool, and allocates nothing.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/thread_pool.h"
#include "backend/recurrence.h"

namespace brinco::cpu {

void convolve(const Kernels& kernels, ThreadPool& pool, const Convolution& convolution, Rows x, const Batch& batch,
              const StateView& view, Rows out);
void run_delta_rule(const Kernels& kernels, ThreadPool& pool, const DeltaRule& rule, const DeltaInputs& inputs,
                    const Batch& batch, const StateView& view, Rows out);

}  // namespace brinco::cpu
