#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace brinco {

// The names of the instruction sets that this processor can run, best first.
std::vector<std::string> supported_instruction_sets();

// Equal to the reference backend, bit for bit. An empty `instruction_set` takes the best; one that the processor lacks
// is an error. All models on a backend share its threads.
std::unique_ptr<Backend> make_cpu_backend(int threads, const std::string& instruction_set = "");

}  // namespace brinco
