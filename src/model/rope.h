#pragma once

#include <span>
#include <vector>

#include "base/config_values.h"

namespace brinco {

// Rotary position embedding: default, linear, llama3 or YaRN. The frequencies depend on the config alone, never on
// the current length.
class Rope {
 public:
  // Reads rope_theta and rope_scaling, or the newer rope_parameters. `context` is max_position_embeddings.
  Rope(const ConfigValues& config, int head_dim, int context);

  // The context that scaling stretches the model to, if that is more than the config says.
  int context() const { return context_; }

  // A row for Backend::rotate.
  void fill(int position, std::span<float> turns) const;

 private:
  void scale_llama3(const ConfigValues& config, const std::string& prefix);
  void scale_yarn(const ConfigValues& config, const std::string& prefix, double theta);

  std::vector<float> frequencies_;
  float magnitude_ = 1;
  int context_;
};

}  // namespace brinco
