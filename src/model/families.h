#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "base/config_values.h"
#include "model/model.h"
#include "model/weights.h"

namespace brinco {

struct Family {
  std::string_view model_type;  // as in config.json
  std::unique_ptr<Model> (*load)(const ConfigValues& config, Weights& weights);
};

std::span<const Family> families();

// Throws, naming the key or tensor, for whatever it cannot run exactly. If `weights` has no backend, only the result's
// shape may be used. `context` is the one that the user asked for, or 0; it chooses LongRoPE's factors.
std::unique_ptr<Model> load_model(const ConfigValues& config, Weights& weights, int context = 0);

// The shape that a config implies, with `weights` from Weights::assumed. This accepts more than load_model: options
// that change no size are ignored, and a dense model of an unknown type is read as a Llama. The context is the config's
// own, without rope scaling.
ModelShape shape_from_config(const ConfigValues& config, Weights& weights);

// The type, kFP8 or kMXFP4, in which the config's quantization_config says that weights are stored with scales. None if
// it has no such section, or names another method.
std::optional<DType> scaled_type(const ConfigValues& config);

// The text_config of a multimodal model; any other config as it is.
ConfigValues text_config(const ConfigValues& config);

// The keys under `name`, or the config itself if it has none.
ConfigValues config_section(const ConfigValues& config, const std::string& name);

std::unique_ptr<Model> load_llama(const ConfigValues& config, Weights& weights);
std::unique_ptr<Model> load_gemma3(const ConfigValues& file, Weights& weights);
std::unique_ptr<Model> load_gemma4(const ConfigValues& file, Weights& weights);
std::unique_ptr<Model> load_phi3(const ConfigValues& config, Weights& weights);
std::unique_ptr<Model> load_granite(const ConfigValues& file, Weights& weights);
std::unique_ptr<Model> load_qwen3_moe(const ConfigValues& file, Weights& weights);
std::unique_ptr<Model> load_gpt_oss(const ConfigValues& file, Weights& weights);
std::unique_ptr<Model> load_ministral(const ConfigValues& file, Weights& weights);
std::unique_ptr<Model> load_qwen3_5(const ConfigValues& file, Weights& weights);
std::unique_ptr<Model> load_lfm2(const ConfigValues& file, Weights& weights);
std::unique_ptr<Model> load_gpt2(const ConfigValues& config, Weights& weights);
std::unique_ptr<Model> load_t5(const ConfigValues& config, Weights& weights);

}  // namespace brinco
