#include "cli/flags.h"

#include <sstream>

#include "cli/text_input.h"

namespace brinco::cli {
namespace {

constexpr const char* kModelHelp = "A Hugging Face folder, a GGUF file, or a hub name: org/name or org/name:Q4_K_M";

}  // namespace

void add_json_flag(Parser& command, bool& json) {
  Section(command, "Output").flag("--json", json, "Print one JSON object a line");
}

void add_model_flag(Parser& command, std::string& model) {
  Section(command, "Model").path("-m,--model", "MODEL", model, kModelHelp).required();
}

void add_memory_flags(Parser& command, EngineOptions& engine) {
  const Section section(command, "Model");
  section.word("--quant", engine.quant, {"f32", "q8_0", "q4_0"}, "Convert the weights on load (default: as stored)");
  section.word("--kv", engine.kv, {"f16", "f32"}, "The KV cache's format (default: f16; f32 for T5)");
  section.number("--ctx", engine.context, kFromZero, "Tokens of prompt and reply together (default: the model's)");
}

void add_draft_flags(Parser& command, EngineOptions& engine) {
  const Section section(command, "Model");
  section.path("-d,--draft", "MODEL", engine.draft,
               "A draft model; auto is the family's small model, self a 4-bit copy of the target");
  section.word("--draft-quant", engine.draft_quant, {"f32", "q8_0", "q4_0"},
               "The draft's format (default: q8_0, or as stored if that is quantised)");
}

void add_device_flags(Parser& command, EngineOptions& engine) {
  const Section section(command, "Model");
  section.number("-t,--threads", engine.threads, kFromZero, "Threads (default: the cores this process may use)");
  section.word("--device", engine.device, {"cpu", "cuda", "reference"},
               "Where it runs; cuda is an NVIDIA GPU, and reference slow scalar code");
}

void add_engine_flags(Parser& command, EngineOptions& engine) {
  add_model_flag(command, engine.model);
  add_draft_flags(command, engine);
  add_memory_flags(command, engine);
  const Section section(command, "Model");
  section.size("--memory", engine.memory,
               "The most for weights, caches and work, such as 8GB (default: what is available)");
  section.number("--cache-tokens", engine.cache_tokens, kFromOne,
                 "Tokens that all requests may hold together (default: up to 8 contexts)");
  add_device_flags(command, engine);
}

void add_sampling_flags(Parser& command, Sampling& sampling, const char* otherwise) {
  const std::string heading =
      cat("Sampling (defaults: the model's generation_config.json if it samples, else ", otherwise, ")");
  const std::string seed_help =
      cat("The same seed gives the same text (default: ", sampling.seed ? cat(*sampling.seed) : "random", ")");
  add_sampling_flags(Section(command, heading.c_str()), sampling, seed_help.c_str());
}

void add_sampling_flags(const Section& section, Sampling& sampling, const char* seed_help) {
  section.number("--temperature", sampling.temperature, Range<float>{"a number from 0 up", 0}, "0 is greedy");
  section.number("--top-k", sampling.top_k, kFromZero, "Keep the N likeliest tokens; 0 keeps all");
  section.number("--top-p", sampling.top_p, Range<float>{"a number above 0 and at most 1", kAboveZero, 1},
                 "Keep the likeliest tokens that add up to X");
  section.number("--min-p", sampling.min_p, Range<float>{"a number from 0 to 1", 0, 1},
                 "Keep tokens at least X times as likely as the likeliest");
  section.number("--seed", sampling.seed, Range<std::uint64_t>{"a whole number from 0 to 2^64 - 1", 0}, seed_help);
  section.number("--repetition-penalty", sampling.repetition_penalty, Range<float>{"a number above 0", kAboveZero},
                 "Above 1 discourages tokens of the prompt and the reply");
  section.number("--presence-penalty", sampling.presence_penalty, kAnyNumber, "Taken once from tokens in the reply");
  section.number("--frequency-penalty", sampling.frequency_penalty, kAnyNumber, "Taken for each use in the reply");
  const auto take_bias = [&sampling](const std::string& given, const std::string& flag) {
    const std::size_t equals = given.find('=');
    if (equals == std::string::npos) throw UsageError(cat(flag, ": expected ID=VALUE, found \"", given, "\""));
    sampling.logit_bias[kFromZero.parse(given.substr(0, equals), flag)] =
        kAnyNumber.parse(given.substr(equals + 1), flag);
  };
  section.value("--logit-bias", "ID=VALUE", "Add VALUE to a token's logit; repeatable", take_bias).repeatable();
}

void add_speculation_flags(Parser& command, RunFlags& run) {
  Speculation& speculation = run.request.speculation;
  const Section section(command, "Speculation");
  section.choice("--spec", speculation.enabled, {{"auto", true}, {"off", false}},
                 "auto (default) uses every drafter at hand, as far as it pays");
  section.value("--drafters", "LIST", "Only these drafters: some of model, lookup and schema, with commas",
                [&speculation](const std::string& given, const std::string&) {
                  std::istringstream list(given + ",");
                  for (std::string name; std::getline(list, name, ',');) speculation.drafters.emplace_back(trim(name));
                });
  section.number("--draft-tokens", speculation.draft_tokens, Range<int>{"a whole number from 0 to 63", 0, 63},
                 "A fixed chain of N guesses, for experiments");
  section.choice("--accept", speculation.accept, {{"coupled", Accept::kCoupled}, {"rejection", Accept::kRejection}},
                 "coupled (default) keeps plain decoding's text, rejection its distribution");
  section.path("--prediction", "FILE", run.prediction_file, "Text that the reply is expected to resemble");
}

void add_limit_flags(Parser& command, Request& request) {
  const Section section(command, "Limits");
  const std::string help = cat(
      "The longest reply (default: ", request.max_tokens ? cat(*request.max_tokens) : "the rest of the context", ")");
  section.number("-n,--max-tokens", request.max_tokens, kFromZero, help.c_str());
  const auto take_stop = [&request](const std::string& given, const std::string& flag) {
    require_utf8(given, flag);
    request.stop.push_back(given);
  };
  section.value("--stop", "TEXT", "End the reply before this text; repeatable", take_stop).repeatable();
  section.flag("--ignore-eos", request.ignore_eos, "Carry on past the model's end token");
}

void add_schema_flags(Parser& command, RunFlags& run) {
  const Section section(command, "JSON replies");
  const Flag schema = section.path("-j,--json-schema", "SCHEMA", run.json_schema,
                                   "Reply in JSON that meets this schema: a file, or the schema itself");
  section.flag("--json-object", run.json_object, "Reply with any JSON object").excludes(schema);
  const auto take_marker = [&run](const std::string& given, const std::string& flag) {
    require_utf8(given, flag);
    run.request.json_after = given;
  };
  section.value("--json-after", "TEXT", "Start the JSON after this text (default: </think> if the model is thinking)",
                take_marker);
}

void add_run_flags(Parser& command, RunFlags& run, const char* otherwise) {
  add_engine_flags(command, run.engine);
  add_limit_flags(command, run.request);
  add_schema_flags(command, run);
  add_sampling_flags(command, run.request.sampling, otherwise);
  add_speculation_flags(command, run);
  add_json_flag(command, run.json);
}

void add_reply_flags(Parser& command, Request& request, bool& show_drafts) {
  const Section section(command, "Output");
  section.flag("--show-drafts", show_drafts, "On a terminal, colour tokens by who guessed them");
  section.number("--logprobs", request.logprobs, kFromZero,
                 "Report each token's logprob and the N likeliest beside it");
  section.flag("--prompt-logprobs", request.prompt_logprobs, "Report the logprobs of the prompt's tokens");
}

std::vector<Flag> add_template_flags(Parser& command, TemplateFlags& flags) {
  const Section section(command, "Prompt");
  return {
      section.text("--system", flags.system, "A system message to open the conversation"),
      section.path("--tools", "FILE", flags.tools_file, "Tools that the model may call: a JSON list, as OpenAI takes"),
      section.choice("--thinking", flags.thinking, {{"on", true}, {"off", false}},
                     "Whether a reasoning model thinks first (default: as its chat template has it)")};
}

Flag add_prompts_file_flags(Parser& command, PromptFlags& prompt) {
  const Section section(command, "Prompt");
  Flag many =
      section.path("--prompts", "FILE", prompt.prompts, "Many prompts: JSON Lines, a JSON array, or one prompt a line");
  const std::vector<Flag> templated = add_template_flags(command, prompt.chat);
  Flag raw = section.flag("--raw", prompt.raw, "Skip the chat template (implied when the model has none)");
  for (Flag option : templated) raw.excludes(option);
  return many;
}

void add_prompt_flags(Parser& command, PromptFlags& prompt, const char* help) {
  const Section section(command, "Prompt");
  Flag text = section.text("-p,--prompt", prompt.text, help);
  Flag file = section.path("-f,--file", "FILE", prompt.file, "Read the prompt from a file").excludes(text);
  add_prompts_file_flags(command, prompt).excludes(text).excludes(file);
}

void add_model_operand(Parser& command, std::string& model) {
  Section(command, "Model").path("MODEL,-m,--model", "MODEL", model, kModelHelp).required();
}

}  // namespace brinco::cli
