// Small models with random weights. They have weights of scale 1/sqrt(fan-in) and random norms and biases, since the
// usual initialisation makes most faults too small to see.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/config_values.h"
#include "base/tensor.h"
#include "model/model.h"
#include "model/weights.h"
#include "support/memory_tensor.h"
#include "support/random.h"

namespace brinco::testing {

// The sizes that go into a tiny model's config.
struct TinyShape {
  int layers = 0;
  int width = 0;
  int feed_forward = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int vocab = 0;
  int context = 0;
};

struct TinyModel {
  std::string family = "llama";
  TinyShape shape{.layers = 2,
                  .width = 40,
                  .feed_forward = 50,
                  .heads = 4,
                  .kv_heads = 2,
                  .head_dim = 12,
                  .vocab = 67,
                  .context = 256};
  int window = 0;  // not for llama, granite or gpt2
  DType stored = DType::kF32;
  std::optional<DType> format;
  std::uint64_t seed = 1;
  float noise = 0;  // moves every weight by about this share, which makes an imperfect draft of the same model

  // Ragged sizes and every option of the family.
  static TinyModel random(std::string_view family, Random& random);

  bool has_experts() const {
    return family.find("moe") != std::string::npos || family == "qwen3_next" || family == "gpt_oss" ||
           family == "gemma4";
  }
  bool is_recurrent() const {
    return family.starts_with("qwen3_5") || family == "qwen3_next" || family.starts_with("lfm2");
  }

  ConfigValues config() const;

  // Also reports what was loaded, if `totals` is not null.
  std::unique_ptr<Model> load(Backend& backend, WeightTotals* totals = nullptr) const;

  std::string describe() const;
};

}  // namespace brinco::testing
