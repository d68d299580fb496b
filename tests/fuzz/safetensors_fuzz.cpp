// An input of one section is a whole file. With two, they are the header (without its length) and the data. A third
// section is a shard index.
#include "formats/safetensors.h"

#include "fuzz/fuzz.h"

namespace brinco::fuzz {
namespace {

// Every tensor that the reader accepts must lie within the file.
void read_whole(const Tensor& tensor, std::size_t file_bytes) {
  std::size_t values = 1;
  for (const std::int64_t size : tensor.shape) {
    check(size >= 0 && !__builtin_mul_overflow(values, size, &values), "a sound shape");
  }
  check(values <= file_bytes / float_bytes(tensor.type), "no more values than the file has room for");
  std::string bytes(values * float_bytes(tensor.type), '\0');
  tensor.read(0, values, bytes.data());
}

void run(const std::vector<std::string_view>& input) {
  std::string file(input[0]);
  if (input.size() > 1) {
    const std::uint64_t length = file.size();
    file.insert(0, reinterpret_cast<const char*>(&length), sizeof length).append(input[1]);
  }
  const Scratch scratch;
  scratch.write(input.size() > 2 ? "shard" : kWeightsFile, file);
  if (input.size() > 2) scratch.write(kWeightsIndex, input[2]);
  std::unique_ptr<TensorStore> store;
  attempt([&] { store = open_safetensors(scratch.folder()); });
  if (!store) return;
  for (const char* name : {"a", "b", "c", "d", "__metadata__"}) {
    const Tensor* tensor = nullptr;
    attempt([&] { tensor = store->find(name); });
    if (tensor != nullptr) read_whole(*tensor, file.size());
  }
}

}  // namespace
}  // namespace brinco::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  brinco::fuzz::run(brinco::fuzz::sections(data, size));
  return 0;
}
