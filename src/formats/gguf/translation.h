// Helpers for translating GGUF's keys and tensor names into those of transformers. The mappings themselves are in
// families/.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/gguf/tensors.h"

namespace brinco::gguf {

// A `key` is a GGUF key without the architecture's prefix, such as "block_count" for "llama.block_count". `stored` is a
// tensor's name in the file. `name` is a config key or tensor name in transformers.
class Translation {
 public:
  Translation(const Metadata& metadata, Tensors tensors, ConfigValues& config);

  const Metadata& metadata() const { return metadata_; }
  std::string full_key(const std::string& key) const { return prefix_ + key; }

  bool has_key(const std::string& key) const { return metadata_.has(full_key(key)); }
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  int count(const std::string& key, std::optional<int> fallback = {}, int most = 1 << 24) const;
  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const;

  // Throws if the key is present with any value but `neutral`, the value at which the setting has no effect.
  void require_value(const std::string& key, double neutral) const;

  // Copies a value into the config, or leaves `name` unset if the key is absent. The family's loader validates it.
  void copy(const std::string& key, const std::string& name);

  // The same for a count that the file must have, so that a family's default never replaces it.
  void copy_count(const std::string& key, const std::string& name);

  // Sets a config value. If `source` (a full key or a tensor) is given, errors about `name` mention that instead.
  void set(const std::string& name, ConfigValues::Value value, const std::string& source = {});

  // Null if the tensor is absent or has been taken.
  const Tensor* find(const std::string& stored) const;

  // These remove a tensor from the file's set, and throw if it is missing. take_values also throws unless it is a
  // vector of `count` F32 values.
  std::unique_ptr<const Tensor> take(const std::string& stored);
  std::vector<float> take_values(const std::string& stored, int count);

  // Removes the tensors whose names begin with `prefix`, for parts of a file that the model does not need.
  void drop(const std::string& prefix);

  void store_as(const std::string& name, std::unique_ptr<const Tensor> tensor) { named_[name] = std::move(tensor); }

  // STORED.weight becomes NAME.weight, and with `bias` STORED.bias becomes NAME.bias.
  void rename(const std::string& stored, const std::string& name, bool bias = false);

  // Throws if any tensor was left unused, because ignoring it would give wrong output.
  std::unique_ptr<TensorStore> finish();

 private:
  const Metadata& metadata_;
  std::string prefix_;
  Tensors stored_;
  Tensors named_;
  ConfigValues& config_;
};

}  // namespace brinco::gguf
