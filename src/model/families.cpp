#include "model/families.h"

#include "base/fail.h"

namespace brinco {

std::span<const Family> families() {
  static constexpr Family kFamilies[] = {
      {"llama", load_llama}, {"mistral", load_llama}, {"qwen2", load_llama},
      {"qwen3", load_llama}, {"gpt2", load_gpt2},     {"t5", load_t5},
  };
  return kFamilies;
}

std::unique_ptr<Model> load_model(const ConfigValues& config, Weights& weights) {
  if (const std::string key = "quantization_config.quant_method"; config.has(key)) {
    config.refuse(key, cat("\"", config.text(key), "\" is not supported; use the unquantised checkpoint"));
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
    return family.load(config, weights);
  }
  config.refuse("model_type", cat("\"", type, "\" is not supported; these are: ", known));
}

}  // namespace brinco
