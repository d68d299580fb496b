// What can be said of a model without loading its weights.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "api/checkpoint.h"
#include "backend/backend.h"
#include "model/shape.h"
#include "model/weights.h"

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
  std::size_t expert_bytes = 0;  // of those, in experts
  DType kv_type = DType::kF16;
  std::size_t kv_bytes_per_token = 0;  // as CacheLayout::bytes_per_token
  std::vector<Token> timing_text;      // for PassTimer, if the model has experts

  // Both leave out the experts that a token does not choose, and per-layer embeddings.
  std::size_t active_parameters() const {
    return parameters - static_cast<std::size_t>(shape.work.unchosen_parameters + shape.work.lookup_parameters);
  }
  double active_bytes() const {
    const ModelWork& work = shape.work;
    const double unchosen_share =
        work.has_experts() ? work.unchosen_parameters / (work.expert_parameters + work.unchosen_parameters) : 0;
    return static_cast<double>(weight_bytes) - work.lookup_bytes - unchosen_share * static_cast<double>(expert_bytes);
  }
};

// Parse the format names of EngineOptions. An empty name gives no type. They throw InvalidArgument, naming `field` or
// "kv".
std::optional<DType> weight_format(const std::string& name, const char* field);
std::optional<DType> kv_format(const std::string& name);

// From what a loader gave, with its weights converted to `format`, if any.
Description describe_loaded(const std::string& family, const ModelShape& shape, const WeightTotals& totals,
                            std::optional<DType> format);

// The last three are as in EngineOptions. Checks every tensor's presence and shape, as loading would.
Description describe(const Checkpoint& checkpoint, const std::string& quant, const std::string& kv, int context = 0);

// Like describe(), from a config.json alone. It accepts what shape_from_config does.
Description describe_config(const ConfigValues& config, const std::string& quant, const std::string& kv);

// Throws if the backend lacks an operation that the model needs. Call it before any weights are loaded.
void require_operations(const Backend& backend, const Description& model);

// The hub name of the small model known to draft well for this one, or empty.
std::string known_draft(const ConfigValues& config);

}  // namespace brinco
