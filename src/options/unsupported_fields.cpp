#include <algorithm>
#include <span>

#include "options/client_fields.h"

namespace brinco::options {
namespace {

// A field, with a JSON list of the values at which it has no effect.
using NeutralValues = std::pair<const char*, const char*>;

// clang-format off
// These have no effect when they are false, zero or empty.
constexpr const char* kNeutralWhenEmpty[] = {
    // Samplers
    "allowed_token_ids", "bad_words", "banned_strings", "dry_multiplier", "dynatemp_range", "epsilon_cutoff",
    "eta_cutoff", "logits_processors", "mirostat", "mirostat_mode", "no_repeat_ngram_size", "samplers",
    "smoothing_factor", "top_a", "use_beam_search", "vllm_xargs", "watermarking", "xtc_probability",
    // Constraints
    "ebnf", "grammar", "grammar_triggers", "guided_grammar", "guided_regex", "guided_whitespace_pattern",
    "output_config", "regex", "structural_tag",
    // The reply's end and text
    "include_stop_str_in_output", "min_new_tokens", "min_tokens", "moderation", "n_indent", "preserved_tokens",
    "repetition_detection",
    // Logprobs
    "logprob_token_ids", "n_probs", "post_sampling_probs",
    // The prompt and the model
    "audio", "chat_template", "documents", "functions", "image_data", "images", "lora", "plugins", "prompt_embeds",
    "system", "truncate_prompt_tokens"};
// clang-format on

constexpr NeutralValues kNeutralValues[] = {
    {"function_call", R"(["none", "auto"])"},
    {"length_penalty", "[1]"},
    {"min_keep", "[0, 1]"},
    {"modalities", R"([["text"], []])"},
    {"n_cmpl", "[1]"},
    {"num_beams", "[1]"},
    {"reasoning_budget", "[-1]"},
    {"reasoning_budget_tokens", "[-1]"},
    {"skip_special_tokens", "[true]"},
    {"t_max_predict_ms", "[0, -1]"},
    {"tfs_z", "[1]"},
    {"thinking_budget", "[-1]"},
    {"thinking_budget_tokens", "[-1]"},
    {"thinking_token_budget", "[-1]"},
    {"top_n_sigma", "[0, -1]"},
    {"typical_p", "[1]"},
    {"verbosity", R"(["medium"])"},
    {"web_search_options", "[]"},
};

constexpr NeutralValues kOnlyInPromptsFiles[] = {{"prompt_logprobs", "[false]"}};
constexpr NeutralValues kOnlyInTheServer[] = {
    {"add_special_tokens", "[]"}, {"echo", "[false]"}, {"n", "[1]"}, {"suffix", R"([""])"}, {"top_logprobs", "[0]"}};

void require_neutral(const Fields& fields, std::span<const NeutralValues> table) {
  for (const auto& [key, values] : table) {
    const Json* value = fields.find(key);
    if (value == nullptr) continue;
    const Json neutral = parse_ordered_json(values, key);
    if (std::find(neutral.begin(), neutral.end(), *value) == neutral.end()) fields.unsupported(key);
  }
}

void refuse_everywhere(const Fields& fields) {
  for (const char* key : kNeutralWhenEmpty) {
    if (!fields.is_empty(key)) fields.unsupported(key);
  }
  require_neutral(fields, kNeutralValues);
  if (fields.integer("best_of", 1).value_or(1) > fields.integer("n", 1).value_or(1)) fields.unsupported("best_of");
  // The penalty here looks at the whole text, which is llama.cpp's -1.
  const bool penalised = fields.number(fields.spelling({"repetition_penalty", "repeat_penalty"})).value_or(1) != 1;
  if (penalised && fields.integer("repeat_last_n", -1).value_or(-1) != -1) fields.unsupported("repeat_last_n");
}

}  // namespace

void refuse_unsupported_fields(const Fields& fields, FieldSource source) {
  if (source == FieldSource::kPromptsFile) {
    require_neutral(fields, kOnlyInTheServer);
  } else {
    require_neutral(fields, kOnlyInPromptsFiles);
  }
  refuse_everywhere(fields);
  if (const std::optional<Fields> ollama = fields.if_object("options")) refuse_everywhere(*ollama);
}

}  // namespace brinco::options
