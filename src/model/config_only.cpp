// Sizing a model from its config alone, even one that Brinco cannot run.
#include <algorithm>

#include "base/fail.h"
#include "model/families.h"
#include "model/loading.h"

namespace brinco {
namespace {

// Options that families may refuse, but that change no size. An entry also covers the keys nested under it.
constexpr std::string_view kSizeNeutralOptions[] = {
    "activation_function", "architectures", "attn_logit_softcapping",     "final_logit_softcapping", "hidden_act",
    "hidden_activation",   "lm_head_bias",  "partial_rotary_factor",      "quantization_config",     "rope_interleaved",
    "rope_parameters",     "rope_scaling",  "use_bidirectional_attention"};

ConfigValues without_size_neutral_options(ConfigValues config) {
  const std::string text_prefix = has_prefix(config, "text_config.") ? "text_config." : "";
  std::erase_if(config.values, [&](const auto& entry) {
    std::string_view key = entry.first;
    if (key.starts_with(text_prefix)) key.remove_prefix(text_prefix.size());
    return std::ranges::count(kSizeNeutralOptions, key.substr(0, key.find('.'))) > 0;
  });
  config.values["dense_act_fn"] = "relu";  // without it, T5 takes its activation from feed_forward_proj
  config.values[text_prefix + "partial_rotary_factor"] = 1.0;  // a family's default may not divide its head
  return config;
}

// A Llama config with the sizes that this one gives under any of their common names.
ConfigValues as_llama(const ConfigValues& config, const std::string& type) {
  constexpr int kUsualContext = 4096;
  ConfigValues llama{.origin = config.origin, .values = {{"model_type", "llama"}}};
  // The first name is Llama's.
  const auto copy_size = [&](std::initializer_list<const char*> names, std::optional<int> fallback = {}) {
    const auto* found = std::ranges::find_if(names, [&](const char* name) { return config.has(name); });
    const char* name = found != names.end() ? *found : *names.begin();
    const int size = config.count(name, fallback);
    llama.values[*names.begin()] = static_cast<double>(size);
    llama.spellings[*names.begin()] = name;
    return size;
  };
  copy_size({"num_hidden_layers", "n_layer", "num_decoder_layers", "num_layers"});
  const int width = copy_size({"hidden_size", "n_embd", "d_model"});
  const int heads = copy_size({"num_attention_heads", "n_head", "num_heads"});
  const int even_head_dim = 2 * ceil_div(width, 2 * heads);
  copy_size({"intermediate_size", "n_inner", "d_ff"}, 4 * width);
  copy_size({"num_key_value_heads"}, heads);
  copy_size({"head_dim", "d_kv"}, even_head_dim);
  copy_size({"vocab_size"});
  copy_size({"max_position_embeddings", "n_positions"}, kUsualContext);
  llama.values["tie_word_embeddings"] = config.flag("tie_word_embeddings", type.starts_with("gemma"));
  return llama;
}

}  // namespace

ModelShape shape_from_config(const ConfigValues& config, Weights& weights) {
  const std::string type = config.text("model_type");
  if (std::ranges::count(families(), type, &Family::model_type) > 0) {
    return load_model(without_size_neutral_options(config), weights)->shape();
  }
  const ConfigValues text = text_config(config);
  for (const char* key : {"num_local_experts", "num_experts", "n_routed_experts"}) {
    if (text.number(key, 0) > 1) text.refuse(key, cat("is not supported in a model of type \"", type, "\""));
  }
  return load_model(as_llama(text, type), weights)->shape();
}

}  // namespace brinco
