// For the families that are a Llama with other names and defaults.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "model/rope.h"
#include "model/weights.h"

namespace brinco {

struct LlamaOptions {
  std::string root;                             // the prefix of the decoder's tensors
  std::function<Rope(const Rope&)> query_rope;  // makes the queries' rope from the keys'; empty if they are the same
};

// The config's model_type must be llama, mistral, qwen2 or qwen3.
std::unique_ptr<Model> load_llama_with(const ConfigValues& config, Weights& weights, const LlamaOptions& options);

}  // namespace brinco
