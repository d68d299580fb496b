#include "api/generation_config.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/fail.h"
#include "options/option.h"

namespace brinco {
namespace {

struct GenerationSetting {
  const char* name;
  ConfigValues::Value neutral{};  // the value with which it does nothing, if it has one besides null
  bool needs_sampling = false;
};

// From _get_logits_processor, _get_stopping_criteria and get_generation_mode in transformers.
std::vector<GenerationSetting> unsupported_generation_settings() {
  return {{"num_beams", 1.0},
          {"num_return_sequences", 1.0},
          {"penalty_alpha", 0.0},
          {"dola_layers"},
          {"force_words_ids"},
          {"guidance_scale", 1.0},
          {"sequence_bias"},
          {"encoder_repetition_penalty", 1.0},
          {"no_repeat_ngram_size", 0.0},
          {"encoder_no_repeat_ngram_size", 0.0},
          {"bad_words_ids"},
          {"min_length", 0.0},
          {"min_new_tokens", 0.0},
          {"max_length", 20.0},  // older versions wrote this default into every config
          {"max_new_tokens"},
          {"max_time"},
          {"stop_strings"},
          {"forced_bos_token_id"},
          {"forced_eos_token_id"},
          {"exponential_decay_length_penalty"},
          {"begin_suppress_tokens"},
          {"token_healing", false},
          {"watermarking_config"},
          {"top_h", {}, true},
          {"typical_p", 1.0, true},
          {"epsilon_cutoff", 0.0, true},
          {"eta_cutoff", 0.0, true}};
}

bool has_effect(const ConfigValues& config, const GenerationSetting& setting) {
  if (setting.needs_sampling && !config.flag("do_sample", false)) return false;
  if (config.has(setting.name)) return config.values.at(setting.name) != setting.neutral;
  return has_prefix(config, cat(setting.name, "."));  // the items of a list or an object
}

int whole_number(const ConfigValues& config, const std::string& key) {
  const double value = config.number(key);
  if (std::abs(value) > std::numeric_limits<int>::max() || value != std::floor(value)) {
    config.refuse(key, cat("must be a whole number, not ", value));
  }
  return static_cast<int>(value);
}

float number_in_range(const ConfigValues& config, const options::Option& option) {
  const double value = config.number(option.name);
  // In transformers a top_p of 0 keeps the likeliest token alone, as the smallest positive top_p does here.
  if (value == 0 && std::string_view(option.name) == "top_p") return std::numeric_limits<float>::min();
  if (std::abs(value) > std::numeric_limits<float>::max() || !option.range.contains(static_cast<float>(value))) {
    config.refuse(option.name, cat("must be ", option.expected(), ", not ", value));
  }
  return static_cast<float>(value);
}

}  // namespace

std::vector<Token> read_eos_ids(const ConfigValues& config) {
  std::vector<Token> ids;
  if (config.has("eos_token_id")) ids.push_back(whole_number(config, "eos_token_id"));
  for (int i = 0; config.values.contains(cat("eos_token_id.", i)); ++i) {
    ids.push_back(whole_number(config, cat("eos_token_id.", i)));
  }
  std::erase_if(ids, [](Token id) { return id < 0; });  // Some configurations write -1 for none.
  return ids;
}

// A model may set the sampling options whose members are optional numbers. It has no say in the seed.
Sampling read_default_sampling(const ConfigValues& config) {
  const bool samples = config.flag("do_sample", false);
  Request defaults;
  if (samples) defaults.sampling.temperature = 1;  // Left unset, it would mean greedy decoding.
  for (const options::Option& option : options::table()) {
    if (option.group != options::Group::kSampling || !config.has(option.name)) continue;
    if (!samples && std::string_view(option.name) != "repetition_penalty") continue;
    const options::Member member = option.member(defaults);
    if (auto* const* count = std::get_if<std::optional<int>*>(&member)) {
      **count = std::max(0, whole_number(config, option.name));  // -1 turns a limit off, as 0 does
    } else if (auto* const* number = std::get_if<std::optional<float>*>(&member)) {
      **number = number_in_range(config, option);
    }
  }
  for (int i = 0; config.has(cat("suppress_tokens.", i)); ++i) {
    defaults.sampling.logit_bias[whole_number(config, cat("suppress_tokens.", i))] =
        -std::numeric_limits<float>::infinity();
  }
  return defaults.sampling;
}

std::vector<std::string> unapplied_generation_settings(const ConfigValues& config) {
  std::vector<std::string> names;
  for (const GenerationSetting& setting : unsupported_generation_settings()) {
    if (has_effect(config, setting)) names.emplace_back(setting.name);
  }
  return names;
}

}  // namespace brinco
