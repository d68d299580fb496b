// The CUDA backend, against itself.
#include "backend/cuda/cuda_backend.h"
#include "exact/subjects.h"

namespace brinco::testing {

std::unique_ptr<Backend> make_oracle() { return make_cuda_backend(1); }

std::vector<std::string> subject_names() { return {"cuda"}; }

std::unique_ptr<Backend> make_subject(const std::string& /*name*/, int threads) { return make_cuda_backend(threads); }

// A stored model mixes types, so it needs a format even to keep its own.
TinyModel runnable(TinyModel model) {
  if (model.has_experts() || model.is_recurrent()) model.family = "granite";
  if (stored_block(model.stored) > 1 && !model.format) {
    model.format = model.stored = model.seed % 2 == 0 ? DType::kQ8_0 : DType::kQ4_0;
  }
  return model;
}

}  // namespace brinco::testing
