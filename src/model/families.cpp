#include "model/families.h"

#include "base/fail.h"
#include "model/rope.h"

namespace brinco {

std::span<const Family> families() {
  static constexpr Family kFamilies[] = {
      {"llama", load_llama},
      {"mistral", load_llama},
      {"qwen2", load_llama},
      {"qwen3", load_llama},
      {"gpt2", load_gpt2},
      {"gemma3_text", load_gemma3},
      {"gemma3", load_gemma3},
      {"phi3", load_phi3},
      {"t5", load_t5},
      {"granite", load_granite},
      {"granitemoe", load_granite},
      {"qwen3_moe", load_qwen3_moe},
      {"gpt_oss", load_gpt_oss},
      {"mistral3", load_ministral},
      {"ministral3", load_ministral},
      {"ministral", load_ministral},
      {"gemma4", load_gemma4},
      {"gemma4_text", load_gemma4},
      {"gemma4_unified", load_gemma4},
      {"gemma4_unified_text", load_gemma4},
      {"qwen3_5", load_qwen3_5},
      {"qwen3_5_text", load_qwen3_5},
      {"qwen3_5_moe", load_qwen3_5},
      {"qwen3_5_moe_text", load_qwen3_5},
      {"qwen3_next", load_qwen3_5},
      {"lfm2", load_lfm2},
      {"lfm2_moe", load_lfm2},
  };
  return kFamilies;
}

ConfigValues config_section(const ConfigValues& config, const std::string& name) {
  const std::string prefix = name + '.';
  ConfigValues inner{.origin = cat(config.origin, ": ", name)};
  for (const auto& [key, value] : config.values) {
    if (key.starts_with(prefix)) inner.values[key.substr(prefix.size())] = value;
  }
  return inner.values.empty() ? config : inner;
}

ConfigValues text_config(const ConfigValues& config) { return config_section(config, "text_config"); }

std::optional<DType> scaled_type(const ConfigValues& config) {
  const std::string method = config.text("quantization_config.quant_method", "");
  if (method == "mxfp4") return DType::kMXFP4;
  if (method == "fp8") return DType::kFP8;
  if (method != "compressed-tensors" || config.text("quantization_config.format", "") != "float-quantized") return {};
  // Weights that were rotated before rounding need their inputs rotated too.
  constexpr char kTransforms[] = "quantization_config.transform_config.";
  const auto next = config.values.lower_bound(kTransforms);
  if (next != config.values.end() && next->first.starts_with(kTransforms))
    config.refuse(next->first, "is not supported");
  return DType::kFP8;
}

std::unique_ptr<Model> load_model(const ConfigValues& config, Weights& weights, int context) {
  if (const std::string key = "quantization_config.quant_method"; config.has(key) && !scaled_type(config)) {
    config.refuse(key, cat("\"", config.text(key),
                           "\" is not supported; fp8, mxfp4 and the float-quantized format of compressed-tensors are"));
  }
  const std::string type = config.text("model_type");
  std::string known;
  for (const Family& family : families()) {
    known += cat(known.empty() ? "" : ", ", family.model_type);
    if (family.model_type != type) continue;
    const std::string architecture = config.text("architectures.0", "ForCausalLM");
    if (!architecture.ends_with("ForCausalLM") && !architecture.ends_with("ForConditionalGeneration") &&
        !architecture.ends_with("Model")) {
      config.refuse("architectures", cat("\"", architecture, "\" is not a model that generates text"));
    }
    ConfigValues asked = config;
    asked.values[kAskedContext] = static_cast<double>(context);
    return family.load(asked, weights);
  }
  config.refuse("model_type", cat("\"", type, "\" is not supported; these are: ", known));
}

}  // namespace brinco
