#include "formats/gguf/translation.h"

#include <utility>

#include "base/fail.h"
#include "formats/names.h"

namespace brinco::gguf {
namespace {

class Store final : public TensorStore {
 public:
  Store(std::string origin, Tensors tensors) : origin_(std::move(origin)), tensors_(std::move(tensors)) {}

  const Tensor* find(const std::string& name) const override {
    const auto found = tensors_.find(name);
    return found != tensors_.end() ? found->second.get() : nullptr;
  }

  std::string origin() const override { return origin_; }

 private:
  std::string origin_;
  Tensors tensors_;
};

}  // namespace

Translation::Translation(const Metadata& metadata, Tensors tensors, ConfigValues& config)
    : metadata_(metadata),
      prefix_(metadata.text("general.architecture") + "."),
      stored_(std::move(tensors)),
      config_(config) {}

double Translation::number(const std::string& key, std::optional<double> fallback) const {
  return metadata_.number(full_key(key), fallback);
}

int Translation::count(const std::string& key, std::optional<int> fallback, int most) const {
  return metadata_.count(full_key(key), fallback, most);
}

void Translation::refuse(const std::string& key, const std::string& reason) const {
  metadata_.refuse(full_key(key), reason);
}

void Translation::require_value(const std::string& key, double neutral) const {
  if (number(key, neutral) != neutral) refuse(key, cat("is ", number(key), ", and only ", neutral, " is supported"));
}

void Translation::copy(const std::string& key, const std::string& name) {
  config_.spellings[name] = full_key(key);
  if (has_key(key)) config_.values[name] = metadata_.values.at(full_key(key));
}

void Translation::copy_count(const std::string& key, const std::string& name) {
  count(key);
  copy(key, name);
}

void Translation::set(const std::string& name, ConfigValues::Value value, const std::string& source) {
  config_.values[name] = std::move(value);
  if (!source.empty()) config_.spellings[name] = source;
}

const Tensor* Translation::find(const std::string& stored) const {
  const auto found = stored_.find(stored);
  return found != stored_.end() ? found->second.get() : nullptr;
}

std::unique_ptr<const Tensor> Translation::take(const std::string& stored) {
  auto entry = stored_.extract(stored);
  if (entry.empty()) fail(metadata_.origin, ": tensor ", stored, " is missing");
  return std::move(entry.mapped());
}

std::vector<float> Translation::take_values(const std::string& stored, int count) {
  const std::unique_ptr<const Tensor> tensor = take(stored);
  if (tensor->type != DType::kF32 || tensor->shape.size() != 1) {
    fail(metadata_.origin, ": tensor ", stored, " must be a vector of F32");
  }
  if (tensor->shape[0] != count) {
    fail(metadata_.origin, ": tensor ", stored, " has ", tensor->shape[0], " values, but the model needs ", count);
  }
  std::vector<float> values(count);
  tensor->read(0, values.size(), values.data());
  return values;
}

void Translation::drop(const std::string& prefix) {
  std::erase_if(stored_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

void Translation::rename(const std::string& stored, const std::string& name, bool bias) {
  store_as(name + ".weight", take(stored + ".weight"));
  if (bias) store_as(name + ".bias", take(stored + ".bias"));
}

std::unique_ptr<TensorStore> Translation::finish() {
  if (!stored_.empty()) {
    fail(metadata_.origin, ": tensor ", excerpt(stored_.begin()->first), " is not supported in a ",
         metadata_.text("general.architecture"), " model of this shape");
  }
  return std::make_unique<Store>(metadata_.origin, std::move(named_));
}

}  // namespace brinco::gguf
