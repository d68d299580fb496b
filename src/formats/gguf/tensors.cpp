#include "formats/gguf/tensors.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/fail.h"
#include "base/tensor_views.h"
#include "formats/id_tables.h"
#include "formats/names.h"

namespace brinco::gguf {
namespace {

struct TypeEntry {
  std::uint32_t number;
  const char* name;
  std::optional<DType> type;  // empty if unsupported
};

constexpr TypeEntry kTypes[] = {
    {0, "F32", DType::kF32},
    {1, "F16", DType::kF16},
    {30, "BF16", DType::kBF16},
    {8, "Q8_0", DType::kQ8_0},
    {2, "Q4_0", DType::kQ4_0},
    {3, "Q4_1", DType::kQ4_1},
    {6, "Q5_0", DType::kQ5_0},
    {7, "Q5_1", DType::kQ5_1},
    {10, "Q2_K", DType::kQ2_K},
    {11, "Q3_K", DType::kQ3_K},
    {12, "Q4_K", DType::kQ4_K},
    {13, "Q5_K", DType::kQ5_K},
    {14, "Q6_K", DType::kQ6_K},
    {16, "IQ2_XXS", DType::kIQ2_XXS},
    {17, "IQ2_XS", DType::kIQ2_XS},
    {22, "IQ2_S", DType::kIQ2_S},
    {18, "IQ3_XXS", DType::kIQ3_XXS},
    {21, "IQ3_S", DType::kIQ3_S},
    {20, "IQ4_NL", DType::kIQ4_NL},
    {23, "IQ4_XS", DType::kIQ4_XS},
    {39, "MXFP4", DType::kMXFP4},
    // clang-format off
    {9, "Q8_1"}, {15, "Q8_K"}, {19, "IQ1_S"}, {24, "I8"}, {25, "I16"}, {26, "I32"}, {27, "I64"}, {28, "F64"},
    {29, "IQ1_M"}, {31, "Q4_0_4_4"}, {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}, {34, "TQ1_0"}, {35, "TQ2_0"}, {40, "NVFP4"},
    {41, "Q1_0"}, {42, "Q2_0"},
    // clang-format on
};

constexpr std::uint32_t kI64Type = 27;

class StoredTensor final : public Tensor {
 public:
  StoredTensor(const TensorEntry& entry, std::shared_ptr<const Source> source)
      : source_(std::move(source)), begin_(entry.begin) {
    name = entry.name;
    shape = entry.shape;
    holds_ids_ = entry.type == kI64Type && is_id_table(name);
    type = holds_ids_ ? DType::kF32 : supported_type(entry.type);
    for (const std::int64_t size : shape) values_ *= size;
    if (shape.back() % stored_block(type) != 0) {
      refuse("has rows of ", shape.back(), " values, which are not whole blocks of ", stored_block(type));
    }
  }

  void read(std::size_t first, std::size_t count, void* out) const override {
    if (first > values_ || count > values_ - first || (first | count) % stored_block(type) != 0) {
      refuse("holds ", values_, " values in blocks of ", stored_block(type), ", not ", count, " from ", first);
    }
    const auto read_stored = [&](void* to) { source_->read(begin_ + bytes_of(first), bytes_of(count), to); };
    holds_ids_ ? read_ids_as_floats(count, out, read_stored) : read_stored(out);
  }

  std::uint64_t begin() const { return begin_; }
  std::uint64_t end() const { return begin_ + bytes_of(values_); }

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... reason) const {
    fail(source_->origin, ": tensor ", excerpt(name), " ", reason...);
  }

 private:
  std::uint64_t bytes_of(std::size_t values) const {
    return holds_ids_ ? values * sizeof(std::int64_t) : stored_bytes(type, values);
  }

  DType supported_type(std::uint32_t number) const {
    const auto* found =
        std::find_if(std::begin(kTypes), std::end(kTypes), [&](const TypeEntry& e) { return e.number == number; });
    if (found != std::end(kTypes) && found->type) return *found->type;
    std::string supported;
    for (const TypeEntry& entry : kTypes) {
      if (entry.type) supported += cat(supported.empty() ? "" : ", ", entry.name);
    }
    refuse("has type ", found != std::end(kTypes) ? found->name : cat("number ", number),
           ", which is not supported; these are: ", supported);
  }

  std::shared_ptr<const Source> source_;
  std::uint64_t begin_;
  std::size_t values_ = 1;
  bool holds_ids_ = false;
};

}  // namespace

void add_tensors(const std::vector<TensorEntry>& entries, const Source& source, Tensors& tensors) {
  const auto shared = std::make_shared<const Source>(source);
  std::vector<const StoredTensor*> ordered;
  for (const TensorEntry& entry : entries) {
    auto tensor = std::make_unique<const StoredTensor>(entry, shared);
    if (tensors.contains(entry.name)) tensor->refuse("is given twice");
    if (tensors.size() == kMaxTensors) tensor->refuse("is past the limit of ", kMaxTensors, " tensors");
    ordered.push_back(tensor.get());
    tensors[entry.name] = std::move(tensor);
  }
  std::stable_sort(ordered.begin(), ordered.end(), [](auto* a, auto* b) { return a->begin() < b->begin(); });
  std::uint64_t end = 0;
  for (const StoredTensor* tensor : ordered) {
    if (tensor->begin() < end) tensor->refuse("overlaps another");
    end = tensor->end();
    if (end > source.size)
      tensor->refuse("ends at byte ", end, ", but the file is cut short at ", source.size, " bytes");
  }
}

std::unique_ptr<const Tensor> deinterleave_heads(std::unique_ptr<const Tensor> stored, int head_dim) {
  return deinterleave_rows(std::move(stored), head_dim);
}

}  // namespace brinco::gguf
