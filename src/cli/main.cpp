// The flags and the exit status. This is the only file that includes CLI11, which is slow to compile.
#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <limits>

#include "base/fail.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/run.h"
#include "cli/text_input.h"

namespace brinco::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;
constexpr const char* kModelHelp = "A Hugging Face folder, a GGUF file, or a hub name: org/name or org/name:Q4_K_M";

// The values that a numeric flag takes, and how an error puts them.
template <typename Number>
struct Range {
  const char* words;
  Number least;
  Number most = std::numeric_limits<Number>::max();

  // Decimal only. CLI11's own conversion reads 010 as eight and lets -1 wrap around.
  Number parse(const std::string& text, const std::string& flag) const {
    Number value{};
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, value);
    const bool in_range = value >= least && value <= most;  // false for NaN
    if (error != std::errc() || stop != end || !in_range) {
      throw UsageError(cat(flag, ": expected ", words, ", found \"", text, "\""));
    }
    return value;
  }
};

constexpr float kAboveZero = std::numeric_limits<float>::min();
constexpr Range<int> kFromZero{"a whole number from 0 to 2147483647", 0};
constexpr Range<int> kFromOne{"a whole number from 1 to 2147483647", 1};
constexpr Range<float> kAnyNumber{"a finite number", std::numeric_limits<float>::lowest()};

// Adds flags to a command, under one heading of its help. The last of a repeated flag wins unless it says otherwise.
class Section {
 public:
  using Take = std::function<void(const std::string& value, const std::string& flag)>;

  Section(CLI::App& command, const char* heading) : command_(command), heading_(heading) {}

  CLI::Option* value(const std::string& names, const std::string& kind, const char* help, const Take& take) const {
    const auto take_each = [take, flag = names.substr(names.rfind(',') + 1)](const CLI::results_t& values) {
      for (const std::string& one : values) take(one, flag);
      return true;
    };
    return command_.add_option(names, CLI::callback_t(take_each), help)->type_name(kind)->group(heading_)->take_last();
  }

  CLI::Option* flag(const char* names, bool& out, const std::string& help) const {
    return command_
        .add_flag_callback(
            names, [&out] { out = true; }, help)
        ->group(heading_);
  }

  template <typename Out>
  CLI::Option* path(const char* names, const char* kind, Out& out, const char* help) const {
    return once(value(names, kind, help, [&out](const std::string& given, const std::string& flag) {
      if (given.empty()) throw UsageError(flag + ": the name is empty");
      out = given;
    }));
  }

  CLI::Option* text(const char* names, std::optional<std::string>& out, const char* help) const {
    return once(value(names, "TEXT", help, [&out](const std::string& given, const std::string& flag) {
      require_utf8(given, flag);
      out = given;
    }));
  }

  template <typename Out, typename Number>
  CLI::Option* number(const char* names, Out& out, Range<Number> range, const char* help) const {
    return value(names, std::is_integral_v<Number> ? "N" : "X", help,
                 [&out, range](const std::string& given, const std::string& flag) { out = range.parse(given, flag); });
  }

  template <typename Out>
  CLI::Option* choice(const char* names, Out& out, const std::vector<std::pair<std::string, Out>>& choices,
                      const char* help) const {
    std::string kind;
    for (const auto& one : choices) kind += (kind.empty() ? "" : "|") + one.first;
    return value(names, kind, help, [&out, choices, kind](const std::string& given, const std::string& flag) {
      const auto found = std::find_if(choices.begin(), choices.end(), [&](auto& one) { return one.first == given; });
      if (found == choices.end()) throw UsageError(cat(flag, ": expected ", kind, ", found \"", given, "\""));
      out = found->second;
    });
  }

  CLI::Option* word(const char* names, std::string& out, std::initializer_list<const char*> words,
                    const char* help) const {
    std::vector<std::pair<std::string, std::string>> choices;
    for (const char* one : words) choices.emplace_back(one, one);
    return choice(names, out, choices, help);
  }

 private:
  // A second prompt or model would push out the first without a word.
  static CLI::Option* once(CLI::Option* option) { return option->multi_option_policy(CLI::MultiOptionPolicy::Throw); }

  CLI::App& command_;
  const char* heading_;
};

void add_json_flag(CLI::App& command, bool& json) {
  Section(command, "Output").flag("--json", json, "Print one JSON object a line");
}

void add_memory_flags(CLI::App& command, EngineOptions& engine) {
  const Section section(command, "Model");
  section.word("--quant", engine.quant, {"f32", "q8_0", "q4_0"}, "Convert the weights on load (default: as stored)");
  section.word("--kv", engine.kv, {"f16", "f32"}, "The KV cache's format (default: f16; f32 for T5)");
  section.number("--ctx", engine.context, kFromZero, "Tokens of prompt and reply together (default: the model's)");
}

void add_draft_flags(CLI::App& command, EngineOptions& engine) {
  const Section section(command, "Model");
  section.path("-d,--draft", "MODEL", engine.draft,
               "A draft model; auto is the family's small model, self a 4-bit copy of the target");
  section.word("--draft-quant", engine.draft_quant, {"f32", "q8_0", "q4_0"},
               "The draft's format (default: q8_0, or as stored if that is quantised)");
}

void add_engine_flags(CLI::App& command, EngineOptions& engine) {
  const Section section(command, "Model");
  section.path("-m,--model", "MODEL", engine.model, kModelHelp)->required();
  add_draft_flags(command, engine);
  add_memory_flags(command, engine);
  section.number("-t,--threads", engine.threads, kFromZero, "Threads (default: the cores this process may use)");
  section.word("--device", engine.device, {"cpu", "reference"}, "Where it runs; reference is slow scalar code");
}

void add_sampling_flags(CLI::App& command, Sampling& sampling) {
  const Section section(command, "Sampling (defaults: the model's generation_config.json if it samples, else greedy)");
  section.number("--temperature", sampling.temperature, Range<float>{"a number from 0 up", 0}, "0 is greedy");
  section.number("--top-k", sampling.top_k, kFromZero, "Keep the N likeliest tokens; 0 keeps all");
  section.number("--top-p", sampling.top_p, Range<float>{"a number above 0 and at most 1", kAboveZero, 1},
                 "Keep the likeliest tokens that add up to X");
  section.number("--min-p", sampling.min_p, Range<float>{"a number from 0 to 1", 0, 1},
                 "Keep tokens at least X times as likely as the likeliest");
  section.number("--seed", sampling.seed, Range<std::uint64_t>{"a whole number from 0 to 2^64 - 1", 0},
                 "The same seed gives the same text (default: random)");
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
  section.value("--logit-bias", "ID=VALUE", "Add VALUE to a token's logit; repeatable", take_bias)->take_all();
}

void add_speculation_flags(CLI::App& command, RunFlags& run) {
  Speculation& speculation = run.request.speculation;
  const Section section(command, "Speculation");
  section.choice("--spec", speculation.enabled, {{"auto", true}, {"off", false}},
                 "auto (default) uses every drafter at hand, as far as it pays");
  section.value("--drafters", "LIST", "Only these drafters: model, lookup, or model,lookup",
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

void add_limit_flags(CLI::App& command, Request& request) {
  const Section section(command, "Limits");
  section.number("-n,--max-tokens", request.max_tokens, kFromZero,
                 "The longest reply (default: the rest of the context)");
  const auto take_stop = [&request](const std::string& given, const std::string& flag) {
    require_utf8(given, flag);
    request.stop.push_back(given);
  };
  section.value("--stop", "TEXT", "End the reply before this text; repeatable", take_stop)->take_all();
  section.flag("--ignore-eos", request.ignore_eos, "Carry on past the model's end token");
}

// All that a generating command takes, apart from its prompts.
void add_run_flags(CLI::App& command, RunFlags& run) {
  add_engine_flags(command, run.engine);
  add_limit_flags(command, run.request);
  add_sampling_flags(command, run.request.sampling);
  add_speculation_flags(command, run);
  add_json_flag(command, run.json);
}

void add_reply_flags(CLI::App& command, Request& request, bool& show_drafts) {
  const Section section(command, "Output");
  section.flag("--show-drafts", show_drafts, "On a terminal, colour tokens by who guessed them");
  section.number("--logprobs", request.logprobs, kFromZero,
                 "Report each token's logprob and the N likeliest beside it");
  section.flag("--prompt-logprobs", request.prompt_logprobs, "Report the logprobs of the prompt's tokens");
}

std::vector<CLI::Option*> add_template_flags(CLI::App& command, TemplateFlags& flags) {
  const Section section(command, "Prompt");
  return {
      section.text("--system", flags.system, "A system message to open the conversation"),
      section.path("--tools", "FILE", flags.tools_file, "Tools that the model may call: a JSON list, as OpenAI takes"),
      section.choice("--thinking", flags.thinking, {{"on", true}, {"off", false}},
                     "Whether a reasoning model thinks first (default: as its chat template has it)")};
}

// Returns --prompts.
CLI::Option* add_prompts_file_flags(CLI::App& command, PromptFlags& prompt) {
  const Section section(command, "Prompt");
  CLI::Option* many =
      section.path("--prompts", "FILE", prompt.prompts, "Many prompts: JSON Lines, a JSON array, or one prompt a line");
  const std::vector<CLI::Option*> templated = add_template_flags(command, prompt.chat);
  CLI::Option* raw = section.flag("--raw", prompt.raw, "Skip the chat template (implied when the model has none)");
  for (CLI::Option* option : templated) raw->excludes(option);
  return many;
}

void add_prompt_flags(CLI::App& command, PromptFlags& prompt) {
  const Section section(command, "Prompt");
  CLI::Option* text = section.text("-p,--prompt", prompt.text, "The prompt (default: standard input)");
  CLI::Option* file = section.path("-f,--file", "FILE", prompt.file, "Read the prompt from a file")->excludes(text);
  add_prompts_file_flags(command, prompt)->excludes(text)->excludes(file);
}

void add_bench_flags(CLI::App& command, BenchFlags& flags) {
  CLI::Option* prompts = add_prompts_file_flags(command, flags.prompt);
  const Section section(command, "Measurement (default: the built-in prompts, 128 tokens each)");
  section.number("--every", flags.every, kFromOne, "Take only every Nth prompt");
  section.number("--rounds", flags.rounds, kFromOne, "Repeat N times (default: 1, or 7 with --curve)");
  CLI::Option* curve = section.flag("--curve", flags.curve, "Time one pass by its number of tokens")->excludes(prompts);
  section.number("--depth", flags.depth, kFromZero, "Tokens of context before each pass of the curve")->needs(curve);
  section.flag("--replay", flags.replay, "Compare the controller with fixed chains on a fake clock")->excludes(curve);
  add_run_flags(command, flags.run);
}

// For commands that are about one model, which may then be named without -m.
void add_model_operand(CLI::App& command, std::string& model) {
  Section(command, "Model").path("MODEL,-m,--model", "MODEL", model, kModelHelp)->required();
}

// Adds a command whose flags `declare` binds, and which `run` carries out once the whole line has been accepted.
template <typename Flags, typename Declare>
void add_command(CLI::App& app, const char* name, const char* help, void (*run)(const Flags&), const Declare& declare) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* command = app.add_subcommand(name, help);
  declare(*command, *flags);
  command->callback([run, flags] { run(*flags); });
}

void add_commands(CLI::App& app) {
  add_command(app, "generate", "Answer one prompt or many", generate, [](CLI::App& command, GenerateFlags& flags) {
    add_prompt_flags(command, flags.prompt);
    Section(command, "Prompt")
        .number("--parallel", flags.parallel, kFromOne, "Let N prompts share passes (default: 1)");
    add_run_flags(command, flags.run);
    add_reply_flags(command, flags.run.request, flags.show_drafts);
  });
  add_command(app, "chat", "Hold a conversation", chat, [](CLI::App& command, ChatFlags& flags) {
    add_template_flags(command, flags.chat);
    add_run_flags(command, flags.run);
    add_reply_flags(command, flags.run.request, flags.show_drafts);
  });
  add_command(app, "bench", "Measure speculation against plain decoding", bench, add_bench_flags);
  add_command(app, "tokenize", "Print a prompt's token ids", tokenize, [](CLI::App& command, TokenizeFlags& flags) {
    Section(command, "Model").path("-m,--model", "MODEL", flags.model, kModelHelp)->required();
    add_prompt_flags(command, flags.prompt);
    add_json_flag(command, flags.json);
    Section(command, "Output").flag("--rendered", flags.rendered, "Print the text that the chat template makes");
  });
  add_command(app, "inspect", "Print a model's shape and memory, and how a draft fits", inspect,
              [](CLI::App& command, InspectFlags& flags) {
                add_model_operand(command, flags.engine.model);
                add_draft_flags(command, flags.engine);
                add_memory_flags(command, flags.engine);
                add_json_flag(command, flags.json);
              });
  add_command(app, "pull", "Download a model and print its folder", pull, [](CLI::App& command, PullFlags& flags) {
    add_model_operand(command, flags.model);
    add_json_flag(command, flags.json);
  });
}

// Leaves out CLI11's lists of the flags that exclude each other, which bury the descriptions.
class HelpFormatter : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    const std::string kind = option->get_type_name();
    return (kind.empty() ? "" : " " + kind) + (option->get_required() ? " (required)" : "");
  }
  std::string make_positionals(const CLI::App*) const override { return {}; }  // each is also a flag
};

void run(int argc, char** argv) {
  CLI::App app("Runs language models with speculative decoding that never changes the text.", "brinco");
  app.set_version_flag("--version", "brinco " BRINCO_VERSION, "Print the version and exit");
  app.require_subcommand(0, 1);
  app.formatter(std::make_shared<HelpFormatter>());
  app.get_formatter()->column_width(32);
  add_commands(app);
  app.footer(
      "Example:\n  brinco generate -m HuggingFaceTB/SmolLM2-1.7B-Instruct --quant q8_0 -d auto -p \"Why is the sky "
      "blue?\"\n\n`brinco COMMAND --help` lists a command's flags.");
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw UsageError("a command is needed; `brinco --help` lists them");
  } catch (const CLI::CallForVersion& version) {
    print(cat(version.what(), "\n"));
  } catch (const CLI::Success&) {
    print(app.help());
  } catch (const CLI::ParseError& error) {
    // A misspelt flag is the likely cause of a missing one, so it comes first.
    const std::vector<std::string> unknown = app.remaining(true);
    if (unknown.empty()) throw UsageError(error.what());
    const bool has_command = !app.get_subcommands().empty();
    throw UsageError(cat(unknown.front(), ": unknown ", has_command ? "argument" : "command", "; see `brinco ",
                         has_command ? app.get_subcommands().front()->get_name() + " " : "", "--help`"));
  } catch (const InvalidArgument& error) {
    throw_as_flag(error);
  }
}

// If a standard stream is closed, the next file opened would take its number. These stand-ins fail on use instead.
void reserve_standard_streams() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(descriptor, F_GETFD) < 0) ::open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

int report(const char* message, int status) {
  note(cat("brinco: ", message));
  return status;
}

}  // namespace
}  // namespace brinco::cli

int main(int argc, char** argv) {
  namespace cli = brinco::cli;
  cli::reserve_standard_streams();
  // A failed write is then an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    cli::run(argc, argv);
    return 0;
  } catch (const cli::ClosedPipe&) {
    return cli::kFailure;
  } catch (const cli::UsageError& error) {
    return cli::report(error.what(), cli::kWrongUsage);
  } catch (const std::bad_alloc&) {
    return cli::report("out of memory", cli::kFailure);
  } catch (const std::exception& error) {
    return cli::report(error.what(), cli::kFailure);
  }
}
