// An input of one section is a whole file. With two, they are the header (without its length) and the data. A third
// section is a shard index.
#include "formats/safetensors.h"

#include "formats/scaled_tensors.h"
#include "fuzz/fuzz.h"

namespace brinco::fuzz {
namespace {

// Every tensor that the reader accepts must lie within the file.
void read_whole(const Tensor& tensor, std::size_t file_bytes, bool has_scales) {
  std::size_t values = 1;
  for (const std::int64_t size : tensor.shape) {
    check(size >= 0 && !__builtin_mul_overflow(values, size, &values), "a sound shape");
  }
  const std::size_t most = has_scales ? 2 * file_bytes : file_bytes / float_bytes(tensor.type);
  check(values <= most, "no more values than the file has room for");
  std::string bytes(stored_bytes(tensor.type, values), '\0');
  const auto read = [&] { tensor.read(0, values, bytes.data()); };
  has_scales ? void(attempt(read)) : read();  // FP8 values and their scales are checked as they are read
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
  std::unique_ptr<SafetensorsStore> store;
  attempt([&] { store = open_safetensors(scratch.folder()); });
  if (!store) return;
  const SafetensorsStore& stored = *store;
  const std::unique_ptr<TensorStore> joined = join_scales(std::move(store), {});
  for (const std::string name : {"a", "b", "c", "d", "__metadata__"}) {
    const Tensor* tensor = nullptr;
    attempt([&] { tensor = joined->find(name); });
    const bool has_scales =
        stored.find_bytes(name).bytes != nullptr || stored.find_bytes(name + "_blocks").bytes != nullptr;
    if (tensor != nullptr) read_whole(*tensor, file.size(), has_scales);
  }
}

}  // namespace
}  // namespace brinco::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  brinco::fuzz::run(brinco::fuzz::sections(data, size));
  return 0;
}
