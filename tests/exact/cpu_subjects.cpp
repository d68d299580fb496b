// Every instruction set, against the reference.
#include "backend/cpu/cpu_backend.h"
#include "exact/subjects.h"

namespace brinco::testing {

std::unique_ptr<Backend> make_oracle() { return make_reference_backend(); }

std::vector<std::string> subject_names() {
  std::vector<std::string> names = supported_instruction_sets();
  names.emplace_back("reference");
  return names;
}

std::unique_ptr<Backend> make_subject(const std::string& name, int threads) {
  return name == "reference" ? make_reference_backend() : make_cpu_backend(threads, name);
}

TinyModel runnable(TinyModel model) { return model; }

}  // namespace brinco::testing
