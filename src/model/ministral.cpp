// Ministral, Ministral 3 and Devstral, and the text half of Mistral 3: a Mistral whose queries may grow with their
// position. Defaults are transformers'.
#include "base/fail.h"
#include "model/families.h"
#include "model/llama.h"
#include "model/loading.h"

namespace brinco {
namespace {

ConfigValues with_ministral3_defaults(const ConfigValues& config) {
  return with_defaults(with_default_rope(config, {{"rope_type", "yarn"},
                                                  {"rope_theta", 1e6},
                                                  {"factor", 16.0},
                                                  {"original_max_position_embeddings", 16384.0},
                                                  {"mscale", 1.0},
                                                  {"mscale_all_dim", 1.0},
                                                  {"llama_4_scaling_beta", 0.1}}),
                       {{"max_position_embeddings", 262144.0},
                        {"num_key_value_heads", 8.0},
                        {"head_dim", 128.0},
                        {"rms_norm_eps", 1e-5},
                        {"sliding_window", std::monostate{}}});
}

void read_query_growth(const ConfigValues& config, LlamaOptions& options) {
  const std::string prefix = config.has("rope_scaling.llama_4_scaling_beta") ? "rope_scaling." : "rope_parameters.";
  if (config.number(prefix + "llama_4_scaling_beta", 0) == 0) return;
  const float beta = read_multiplier(config, prefix + "llama_4_scaling_beta");
  const int period = config.count(prefix + "original_max_position_embeddings");
  options.query_rope = [=](const Rope& rope) { return rope.growing_with_position(beta, period); };
}

}  // namespace

std::unique_ptr<Model> load_ministral(const ConfigValues& file, Weights& weights) {
  ConfigValues config = text_config(file);
  const bool wrapped = file.text("model_type") == "mistral3";
  const std::string type = wrapped ? file.text("text_config.model_type", "mistral") : file.text("model_type");
  LlamaOptions options{.root = find_text_root(weights)};
  if (type == "ministral3") {
    config = with_ministral3_defaults(config);
    read_query_growth(config, options);
    if (config.has("sliding_window") && config.has("layer_types.0")) config.refuse("layer_types", "is not supported");
  } else if (type != "mistral" && type != "ministral") {
    config.refuse("model_type", cat('"', type, "\" is not supported; mistral, ministral and ministral3 are"));
  }
  if (wrapped) {
    // Mistral Small 3.1 has a head of its own, and says so nowhere but in its tensors.
    const bool lacks_head = weights.has(options.root + "norm.weight") && !weights.has(text_head_name(options.root));
    config.values["tie_word_embeddings"] =
        file.flag("tie_word_embeddings", config.flag("tie_word_embeddings", false) || lacks_head);
    config.values[kAskedContext] = file.number(kAskedContext, 0);
  }
  config.values["model_type"] = "mistral";
  return load_llama_with(config, weights, options);
}

}  // namespace brinco
