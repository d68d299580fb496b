// The bookkeeping of turning GGUF's keys and tensor names into transformers'. architectures.cpp says which is which.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/gguf/tensors.h"

namespace brinco::gguf {

// Keys are given without the architecture's name in front: "block_count" for "llama.block_count".
class Translation {
 public:
  Translation(const Metadata& metadata, Tensors tensors, ConfigValues& config);

  const Metadata& metadata() const { return metadata_; }
  std::string full(const std::string& key) const { return prefix_ + key; }

  bool has_key(const std::string& key) const { return metadata_.has(full(key)); }
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  int count(const std::string& key, std::optional<int> fallback = {}, int most = 1 << 24) const;
  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const;

  // Refuses a key that is there with another value than the one that has no effect.
  void expect(const std::string& key, double neutral) const;

  // Leaves `name` unset if the key is absent. The family's loader judges the value.
  void copy(const std::string& key, const std::string& name);

  // Errors about `name` will blame `source`, a whole key or a tensor, if one is given.
  void set(const std::string& name, ConfigValues::Value value, const std::string& source = {});

  // Null if the tensor is absent or has been taken.
  const Tensor* find(const std::string& stored) const;

  // These throw if the tensor is missing, and the second unless it is a vector of `count` F32 values.
  std::unique_ptr<const Tensor> take(const std::string& stored);
  std::vector<float> take_values(const std::string& stored, int count);

  void give(const std::string& name, std::unique_ptr<const Tensor> tensor) { named_[name] = std::move(tensor); }

  // STORED.weight becomes NAME.weight, and with `bias` STORED.bias becomes NAME.bias.
  void rename(const std::string& stored, const std::string& name, bool bias = false);

  // Throws if a tensor was not taken, since the output would be wrong without it.
  std::unique_ptr<TensorStore> finish();

 private:
  const Metadata& metadata_;
  std::string prefix_;
  Tensors stored_;
  Tensors named_;
  ConfigValues& config_;
};

}  // namespace brinco::gguf
