// The input is a whole GGUF file. It is opened as a model, its tensors are read, and its tokenizer encodes a text.
#include <algorithm>

#include "formats/gguf/model.h"
#include "fuzz/fuzz.h"
#include "model/families.h"
#include "text/tokenizer/read_gguf.h"

namespace brinco::fuzz {
namespace {

// Reads each tensor that a model family asks for, and checks that it lies within the file.
class ReadingStore final : public TensorStore {
 public:
  ReadingStore(const TensorStore& store, std::size_t file_bytes) : store_(store), file_bytes_(file_bytes) {}

  const Tensor* find(const std::string& name) const override {
    const Tensor* tensor = store_.find(name);
    if (tensor == nullptr) return nullptr;
    std::size_t values = 1;
    for (const std::int64_t size : tensor->shape) {
      check(size > 0 && !__builtin_mul_overflow(values, size, &values), "a sound shape");
    }
    check(stored_bytes(tensor->type, values) <= file_bytes_, "no more values than the file has room for");
    std::vector<char> whole(stored_bytes(tensor->type, values));
    tensor->read(0, values, whole.data());

    const std::size_t block = stored_block(tensor->type);
    const std::size_t first = values / block / 3 * block;
    std::vector<char> rest(stored_bytes(tensor->type, values - first));
    tensor->read(first, values - first, rest.data());
    check(std::equal(rest.rbegin(), rest.rend(), whole.rbegin()), "a part reads as it does in the whole");
    return tensor;
  }

  std::string origin() const override { return store_.origin(); }

 private:
  const TensorStore& store_;
  std::size_t file_bytes_;
};

void use_weights(const gguf::Source& source) {
  const gguf::Model model = gguf::open_model(source, true);
  const ReadingStore store(*model.tensors, source.size);
  Weights weights(store, nullptr, {});
  load_model(model.config, weights);
}

void use_tokenizer(const gguf::Source& source) {
  const text::GgufTokenizer inside = text::read_gguf(gguf::open_model(source, false).metadata);
  const Tokenizer& tokenizer = *inside.tokenizer;
  for (const Token id : tokenizer.encode(" ab  cat\n<s>ab\u00b4\u0323 12</s>", true)) {
    check(id >= 0 && id < tokenizer.size(), "ids of the vocabulary");
  }
}

}  // namespace
}  // namespace brinco::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace brinco;
  const gguf::Source source = gguf::Source::memory({reinterpret_cast<const char*>(data), size});
  fuzz::attempt([&] { fuzz::use_weights(source); });
  fuzz::attempt([&] { fuzz::use_tokenizer(source); });
  return 0;
}
