#include "service/fields.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "service/request_error.h"

namespace brinco::service {
namespace {

// Unsupported fields that have no effect when they are false, zero or empty.
constexpr const char* kNeutralWhenEmpty[] = {"allowed_token_ids",
                                             "audio",
                                             "bad_words",
                                             "banned_strings",
                                             "chat_template",
                                             "documents",
                                             "dry_multiplier",
                                             "dynatemp_range",
                                             "epsilon_cutoff",
                                             "eta_cutoff",
                                             "functions",
                                             "grammar",
                                             "guided_choice",
                                             "guided_grammar",
                                             "guided_regex",
                                             "image_data",
                                             "include_stop_str_in_output",
                                             "logits_processors",
                                             "lora",
                                             "min_tokens",
                                             "mirostat",
                                             "mirostat_mode",
                                             "n_indent",
                                             "n_probs",
                                             "no_repeat_ngram_size",
                                             "post_sampling_probs",
                                             "prompt_embeds",
                                             "samplers",
                                             "smoothing_factor",
                                             "structural_tag",
                                             "structured_outputs",
                                             "top_a",
                                             "truncate_prompt_tokens",
                                             "use_beam_search",
                                             "xtc_probability"};

// Other unsupported fields, each with a JSON list of the values at which it has no effect.
constexpr std::pair<const char*, const char*> kNeutralValues[] = {
    {"function_call", R"(["none", "auto"])"},
    {"length_penalty", "[1]"},
    {"modalities", R"([["text"], []])"},
    {"num_beams", "[1]"},
    {"prompt_logprobs", "[false]"},
    {"reasoning_budget", "[-1]"},
    {"skip_special_tokens", "[true]"},
    {"t_max_predict_ms", "[0, -1]"},
    {"tfs_z", "[1]"},
    {"thinking_budget_tokens", "[-1]"},
    {"thinking_token_budget", "[-1]"},
    {"top_n_sigma", "[0, -1]"},
    {"typical_p", "[1]"},
    {"verbosity", R"(["medium"])"},
    {"web_search_options", "[]"},
};

bool is_empty(const Json& value) {
  if (value.is_structured()) return value.empty();
  if (value.is_string()) return value.get_ref<const std::string&>().empty();
  return value.is_boolean() ? !value.get<bool>() : value.get<double>() == 0;
}

// Clients written in other languages may send 16.0 for 16.
bool is_whole(const Json& value, double least, double most) {
  if (!value.is_number()) return false;
  const double number = value.get<double>();
  return number >= least && number <= most && number == std::floor(number);
}

[[noreturn]] void unsupported(const char* key) { refuse(key, "this is not supported", "unsupported_parameter"); }

}  // namespace

Fields::Fields(const Json& object, std::string path) : object_(&object), path_(std::move(path)) {
  if (!object.is_object()) refuse(path_, cat("must be an object, not ", object.type_name()));
}

std::string Fields::name(std::string_view key) const { return cat(path_, path_.empty() ? "" : ".", key); }

const Json* Fields::find(const char* key) const {
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

const char* Fields::spelling(std::initializer_list<const char*> keys) const {
  const auto* found = std::find_if(keys.begin(), keys.end(), [&](const char* key) { return find(key) != nullptr; });
  return found == keys.end() ? *keys.begin() : *found;
}

void Fields::expected(const char* key, const std::string& what) const {
  const Json* value = find(key);
  if (value == nullptr) refuse(name(key), "it is required, and must be " + what, "missing_required_parameter");
  std::string found = value->is_array() ? "this list" : "this object";
  if (value->is_primitive()) found = value->is_string() ? in_quotes(value->get<std::string>()) : value->dump();
  refuse(name(key), cat("must be ", what, ", not ", found));
}

std::optional<Fields> Fields::object(const char* key) const {
  const Json* value = find(key);
  return value ? std::optional(Fields(*value, name(key))) : std::nullopt;
}

std::optional<std::string> Fields::text(const char* key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_string()) expected(key, "a string");
  return value->get<std::string>();
}

std::optional<bool> Fields::flag(const char* key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_boolean()) expected(key, "true or false");
  return value->get<bool>();
}

std::optional<float> Fields::number(const char* key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_number()) expected(key, "a number");
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value->get<double>(), -kLargest, kLargest));
}

std::optional<int> Fields::integer(const char* key, int least, int most) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!is_whole(*value, least, most)) expected(key, cat("a whole number from ", least, " to ", most));
  return static_cast<int>(value->get<double>());
}

std::vector<Token> to_tokens(const Json& list, const std::string& param) {
  const auto is_id = [](const Json& id) { return is_whole(id, 0, std::numeric_limits<Token>::max()); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_id)) {
    refuse(param, "expected a list of token ids, which are whole numbers from 0");
  }
  return list.get<std::vector<Token>>();
}

void refuse_unsupported(const Fields& body) {
  for (const char* key : kNeutralWhenEmpty) {
    if (const Json* value = body.find(key); value && !is_empty(*value)) unsupported(key);
  }
  for (const auto& [key, values] : kNeutralValues) {
    const Json* value = body.find(key);
    if (value == nullptr) continue;
    const Json neutral = parse_ordered_json(values, key);
    if (std::find(neutral.begin(), neutral.end(), *value) == neutral.end()) unsupported(key);
  }
  if (body.integer("best_of", 1).value_or(1) > body.integer("n", 1).value_or(1)) unsupported("best_of");
  // The penalty here looks at the whole text, which is llama.cpp's -1.
  const bool penalised = body.number(body.spelling({"repetition_penalty", "repeat_penalty"})).value_or(1) != 1;
  if (penalised && body.integer("repeat_last_n", -1).value_or(-1) != -1) unsupported("repeat_last_n");
}

}  // namespace brinco::service
