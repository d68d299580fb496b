#pragma once

#include <string>

#include "base/config_keys.h"
#include "base/config_values.h"

namespace brinco {

// The kind of trained head that a config describes, such as "eagle3". It is empty for a model's config.
inline std::string head_kind(const ConfigValues& config) {
  if (config.has("speculators_model_type")) return config.text("speculators_model_type");
  if (config.flag(kHeadOnly, false)) return "mtp";
  const std::string type = config.text("model_type", "");
  if (type == "gemma4_assistant" || type == "gemma4_unified_assistant") return "assistant";
  if (config.has("dflash_config.conv_kernel_size")) return "dflash2";
  if (has_prefix(config, "dflash_config.")) return "dflash";
  const std::string architecture = config.text("architectures.0", "");
  if (architecture.find("DSpark") != std::string::npos) return "dspark";
  return config.has("draft_vocab_size") || architecture.find("Eagle3") != std::string::npos ? "eagle3" : "";
}

}  // namespace brinco
