// The backends of the exactness test. The program that links it defines these.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "support/tiny_model.h"

namespace brinco::testing {

// The backend whose bits every subject must equal.
std::unique_ptr<Backend> make_oracle();

std::vector<std::string> subject_names();
std::unique_ptr<Backend> make_subject(const std::string& name, int threads);

// `model`, with any format or family that the subjects refuse replaced.
TinyModel runnable(TinyModel model);

}  // namespace brinco::testing
