#include "batch/token_tree.h"
#include "options/option.h"
#include "sample/logprobs.h"

namespace brinco::options {
namespace {

#define BRINCO_MEMBER(path) [](Request& request) -> Member { return &request.path; }

// The sampler's bound on its settings, which keeps every processed logit finite.
constexpr double kSamplerLimit = 1e6;

std::vector<Option> make_table() {
  return {
      {.name = "max_tokens",
       .group = Group::kLength,
       .member = BRINCO_MEMBER(max_tokens),
       .help = "The most tokens in the reply",
       .fallback = "the rest of the context",
       .flag = {.short_name = "-n", .llama_cpp = "--predict --n-predict"},
       .server = {.names = {"max_completion_tokens", "max_tokens", "n_predict", "num_predict", "max_output_tokens",
                            "max_new_tokens"},
                  .note = "The first name present wins, and -1 counts as absent."}},
      {.name = "stop",
       .group = Group::kLength,
       .member = BRINCO_MEMBER(stop),
       .help = "End the reply before any of these strings",
       .flag = {.llama_cpp = "-r --reverse-prompt", .form = FlagForm::kRepeated},
       .server = {.names = {"stop", "stop_sequences"}, .note = "At most 64 strings; empty ones are ignored."}},
      {.name = "stop_token_ids",
       .group = Group::kLength,
       .member = BRINCO_MEMBER(stop_token_ids),
       .help = "End the reply at any of these tokens, even when EOS is ignored",
       .flag = {.form = FlagForm::kCommaList},
       .server = {.max_size = 1024}},
      {.name = "ignore_eos",
       .group = Group::kLength,
       .member = BRINCO_MEMBER(ignore_eos),
       .help = "Continue past the model's EOS token"},

      {.name = "json_schema",
       .group = Group::kJson,
       .member = [](Request& request) -> Member { return SchemaText{&request.json_schema}; },
       .help = "Reply in JSON that meets this schema",
       .flag = {.short_name = "-j", .llama_cpp = "-jf --json-schema-file", .form = FlagForm::kFile},
       .server = {.names = {"json_schema", "guided_json"}, .note = "It overrides `response_format`."},
       .deployment_default = false},
      {.name = "guided_choice",
       .group = Group::kJson,
       .member = BRINCO_MEMBER(guided_choice),
       .help = "Reply with exactly one of these texts, in place of a schema",
       .flag = {.form = FlagForm::kRepeated},
       .server = {.max_size = 4096},
       .deployment_default = false},
      {.name = "json_after",
       .group = Group::kJson,
       .member = BRINCO_MEMBER(json_after),
       .help = "Apply the schema only after the reply has written this text",
       .fallback = "after the reasoning, if any",
       .deployment_default = false},

      {.name = "tool_choice",
       .group = Group::kTools,
       .member = BRINCO_MEMBER(tool_choice),
       .help = "Whether the model may call tools (auto), may not (none), or must (required, or a named function)",
       .server = {.chat_only = true, .note = "The default is `auto`."},
       .deployment_default = false},
      {.name = "parallel_tool_calls",
       .group = Group::kTools,
       .member = BRINCO_MEMBER(parallel_tool_calls),
       .help = "Allow more than one tool call in a reply",
       .fallback = "true",
       .flag = {.offered = false},  // the command line prints calls as text and does not parse them
       .server = {.chat_only = true, .note = "With `false`, the reply ends at its first call."},
       .deployment_default = false},

      // In the order in which the sampler applies them.
      {.name = "logit_bias",
       .group = Group::kSampling,
       .member = BRINCO_MEMBER(sampling.logit_bias),
       .range = {-std::numeric_limits<double>::infinity(), kSamplerLimit},
       .help = "Add a value to a token's logit",
       .flag = {.llama_cpp = "-l", .form = FlagForm::kRepeated},
       .server = {.note = R"(Give `{"ID": bias}` or `[[ID, bias]]`. A bias of `false` bans the token.)"}},
      {.name = "repetition_penalty",
       .group = Group::kSampling,
       .member = BRINCO_MEMBER(sampling.repetition_penalty),
       .range = {1e-6F, kSamplerLimit},
       .help = "Above 1, discourage the tokens of the prompt and the reply",
       .flag = {.llama_cpp = "--repeat-penalty"},
       .server = {.names = {"repetition_penalty", "repeat_penalty"}}},
      {.name = "presence_penalty",
       .group = Group::kSampling,
       .member = BRINCO_MEMBER(sampling.presence_penalty),
       .range = {-kSamplerLimit, kSamplerLimit},
       .help = "Subtract this from the logit of each token that is in the reply"},
      {.name = "frequency_penalty",
       .group = Group::kSampling,
       .member = BRINCO_MEMBER(sampling.frequency_penalty),
       .range = {-kSamplerLimit, kSamplerLimit},
       .help = "Subtract this from a token's logit for each time it is in the reply"},
      {.name = "temperature",
       .group = Group::kSampling,
       .member = BRINCO_MEMBER(sampling.temperature),
       .range = {0, kSamplerLimit},
       .help = "Divide the logits by this; 0 is greedy",
       .flag = {.llama_cpp = "--temp"}},
      {.name = "top_k",
       .group = Group::kSampling,
       .member = BRINCO_MEMBER(sampling.top_k),
       .help = "Keep this many of the likeliest tokens; 0 keeps all",
       .server = {.note = "-1 also keeps all."}},
      {.name = "top_p",
       .group = Group::kSampling,
       .member = BRINCO_MEMBER(sampling.top_p),
       .range = {.least = 0, .most = 1, .excludes_least = true},
       .help = "Keep the likeliest tokens whose probabilities add up to this",
       .server = {.note = "0 is greedy."}},
      {.name = "min_p",
       .group = Group::kSampling,
       .member = BRINCO_MEMBER(sampling.min_p),
       .range = {0, 1},
       .help = "Keep tokens whose probability is at least this share of the highest"},
      {.name = "seed",
       .group = Group::kSampling,
       .member = BRINCO_MEMBER(sampling.seed),
       .help = "The same seed gives the same text",
       .fallback = "random",
       .flag = {.llama_cpp = "-s"},
       .server = {.note = "Negative seeds work too, and -1 draws one. The reply's `seed` tells which was used."}},

      {.name = "speculation",
       .group = Group::kSpeculation,
       .member = BRINCO_MEMBER(speculation.enabled),
       .help = "Whether to speculate where it saves time",
       .fallback = "enabled",
       .flag = {.long_name = "--spec", .true_word = "auto", .false_word = "off"},
       .server = {.note = R"(`"auto"` and `"on"` mean `true`, and `"off"` means `false`.)"}},
      // The next three are for the operator of a server, not for its clients.
      {.name = "drafters",
       .group = Group::kSpeculation,
       .member = BRINCO_MEMBER(speculation.drafters),
       .help = "Use only these drafters, out of model, head, lookup and schema",
       .flag = {.form = FlagForm::kCommaList},
       .server = {.offered = false}},
      {.name = "draft_tokens",
       .group = Group::kSpeculation,
       .member = BRINCO_MEMBER(speculation.draft_tokens),
       .range = {0, kMaxGuesses},
       .help = "Draft a fixed chain of this many tokens; 0 lets the controller choose",
       .flag = {.llama_cpp = "--draft-max --draft-n --spec-draft-n-max"},
       .server = {.offered = false}},
      {.name = "accept",
       .group = Group::kSpeculation,
       .member = BRINCO_MEMBER(speculation.accept),
       .help = "The acceptance rule: coupled keeps plain decoding's text, rejection only its distribution",
       .fallback = "coupled",
       .server = {.offered = false},
       .deployment_default = false},
      {.name = "prediction",
       .group = Group::kSpeculation,
       .member = BRINCO_MEMBER(speculation.prediction),
       .help = "Text that the reply is expected to resemble, as a source of guesses",
       .flag = {.form = FlagForm::kFile},
       .server = {.max_size = std::size_t{1} << 20, .note = R"(Give `{"type": "content", "content": ...}`.)"},
       .deployment_default = false},

      {.name = "logprobs",
       .group = Group::kOutput,
       .member = BRINCO_MEMBER(logprobs),
       .range = {0, kMaxTopLogprobs},
       .help = "Report each token's logprob, and this many of the likeliest alternatives",
       .server = {.offered = false},  // OpenAI's field of this name differs by route; see service/parsed_request.cpp
       .deployment_default = false},
      {.name = "prompt_logprobs",
       .group = Group::kOutput,
       .member = BRINCO_MEMBER(prompt_logprobs),
       .help = "Report the logprobs of the prompt's tokens after the first",
       .server = {.offered = false},  // OpenAI's clients ask for it with `echo`
       .deployment_default = false},

      {.name = "cache_salt",
       .group = Group::kCache,
       .member = BRINCO_MEMBER(cache_salt),
       .help = "Share cached prefixes and remembered replies only with requests that have the same salt",
       .flag = {.offered = false},  // all of a command's requests would have the same one
       .server = {.max_size = 1024, .note = "Different API keys never share them."},
       .deployment_default = false},
  };
}

#undef BRINCO_MEMBER

}  // namespace

std::span<const Option> table() {
  // Never destroyed, since a server's threads may read it while the process exits.
  static const auto* const rows = new std::vector<Option>(make_table());
  return *rows;
}

}  // namespace brinco::options
