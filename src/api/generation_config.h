// What a model's generation_config.json asks for.
#pragma once

#include <string>
#include <vector>

#include "base/config_values.h"
#include "brinco/request.h"

namespace brinco {

// The ids of eos_token_id, which is a number or a list.
std::vector<Token> read_eos_ids(const ConfigValues& config);

// As in transformers, the repetition penalty always applies, and the other settings only with do_sample.
Sampling read_default_sampling(const ConfigValues& config);

// The settings in `config` that would change transformers' output, but that Brinco does not apply.
std::vector<std::string> unapplied_generation_settings(const ConfigValues& config);

}  // namespace brinco
