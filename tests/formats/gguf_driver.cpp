// Lets test_gguf.py see a tensor as the backends hold it: gguf_driver FILE TENSOR
// For the reference backend and each instruction set, writes the values as F32, loaded as stored and then as F32.
#include <cstdio>
#include <iostream>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "base/fail.h"
#include "formats/gguf/tensors.h"

namespace brinco {
namespace {

void write_rows(Backend& backend, const Tensor& tensor, DType type) {
  const std::unique_ptr<Matrix> matrix = backend.load(tensor, type);
  std::vector<int> ids(matrix->outputs);
  std::iota(ids.begin(), ids.end(), 0);
  const std::unique_ptr<Buffer> buffer = backend.allocate(ids.size() * matrix->inputs);
  const Rows rows{buffer.get(), matrix->outputs, matrix->inputs, matrix->inputs};
  backend.embed(*matrix, ids, rows, Write::kReplace);
  for (const int id : ids) std::fwrite(backend.read(rows, id).data(), sizeof(float), matrix->inputs, stdout);
}

}  // namespace
}  // namespace brinco

int main(int argc, char** argv) try {
  using namespace brinco;
  if (argc != 3) fail("usage: gguf_driver FILE TENSOR");
  const gguf::Source source = gguf::Source::file(argv[1]);
  gguf::Tensors tensors;
  gguf::add_tensors(gguf::read_header(source).tensors, source, tensors);
  const Tensor& tensor = *tensors.at(argv[2]);

  std::vector<std::unique_ptr<Backend>> backends;
  backends.push_back(make_reference_backend());
  for (const std::string& set : supported_instruction_sets()) backends.push_back(make_cpu_backend(2, set));
  for (const auto& backend : backends) {
    for (const DType type : {tensor.type, DType::kF32}) write_rows(*backend, tensor, type);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
