// What can be said of a model without loading its weights.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "api/checkpoint.h"
#include "model/shape.h"

namespace brinco {

struct Description {
  std::string family;  // config.json's model_type
  ModelShape shape;    // with the cache in the format that it would run in
  std::string stored_format;
  std::string run_format;
  std::optional<DType> conversion;  // none if every tensor stays as stored
  bool stored_quantised = false;
  std::size_t parameters = 0;
  std::size_t weight_bytes = 0;  // in memory, in the run format
  DType kv_type = DType::kF16;
  std::size_t kv_bytes_per_token = 0;  // over all cache groups
};

// Parse the format names of EngineOptions. An empty name gives no type. They throw InvalidArgument, naming `field` or
// "kv".
std::optional<DType> weight_format(const std::string& name, const char* field);
std::optional<DType> kv_format(const std::string& name);

// The last three are as in EngineOptions. Checks every tensor's presence and shape, as loading would.
Description describe(const Checkpoint& checkpoint, const std::string& quant, const std::string& kv, int context = 0);

// Like describe(), from a config.json alone. It accepts what shape_from_config does.
Description describe_config(const ConfigValues& config, const std::string& quant, const std::string& kv);

// The hub name of the small model known to draft well for this one, or empty.
std::string known_draft(const ConfigValues& config);

}  // namespace brinco
