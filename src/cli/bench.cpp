#include "cli/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/runtime.h"
#include "base/system.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/prompts.h"
#include "cli/run.h"

namespace brinco::cli {
namespace {

std::vector<BenchPrompt> make_prompts(const BenchFlags& flags, const std::vector<PromptEntry>& entries,
                                      const Framer& framer, Request request, Engine& engine) {
  const std::uint64_t first_seed = request.sampling.seed.value_or(0);
  std::vector<BenchPrompt> prompts;
  for (std::size_t i = 0; i < entries.size(); i += flags.every) {
    request.prompt = framer.frame(entries[i], engine.has_chat_template());
    if (i == 0) note_unread(request.prompt, std::bind_front(&Engine::tokenize, &engine));
    request.sampling.seed = first_seed + i;
    // A prompt that cannot run is refused now, not after minutes of measuring.
    submit(engine, request, entries[i].origin).cancel();
    prompts.push_back(
        {entries[i].category.empty() ? "uncategorised" : entries[i].category, entries[i].origin, request});
  }
  return prompts;
}

}  // namespace

void set_workload_defaults(Request& request) {
  request.max_tokens = 128;
  request.sampling.seed = 0;
}

std::vector<std::string> categories_of(const std::vector<BenchPrompt>& prompts) {
  std::vector<std::string> names;
  for (const BenchPrompt& prompt : prompts) {
    if (std::find(names.begin(), names.end(), prompt.category) == names.end()) names.push_back(prompt.category);
  }
  return names;
}

Result run_cold(Engine& engine, const BenchPrompt& prompt, bool speculate) {
  Request request = prompt.request;
  request.speculation.enabled = request.speculation.enabled && speculate;
  engine.forget();
  return submit(engine, request, prompt.origin).result();
}

Json describe_setup(Engine& engine, const EngineOptions& options) {
  Runtime& runtime = EngineInternals::runtime(engine);
  const auto model = [](const std::string& name, const Description& description) {
    return Json{{"name", name},
                {"format", description.run_format},
                {"weight_bytes", description.weight_bytes},
                {"kv_bytes_per_token", description.kv_bytes_per_token}};
  };
  return {{"processor", processor_name()},
          {"backend", runtime.backend().name()},
          {"model", model(options.model, runtime.target().description)},
          {"draft", runtime.draft() == nullptr ? Json() : model(options.draft, runtime.draft()->description)}};
}

std::string setup_line(const Json& setup) {
  const auto model = [](const Json& one) {
    return fmt::format("{} as {}", one["name"].get<std::string>(), one["format"].get<std::string>());
  };
  return fmt::format("{}{}\n{}, {}\n", model(setup["model"]),
                     setup["draft"].is_null() ? "" : ", draft " + model(setup["draft"]),
                     setup["processor"].get<std::string>(), setup["backend"].get<std::string>());
}

namespace {

void bench(const BenchFlags& flags) {
  if (flags.curve) {
    Engine engine = load_engine(flags.run.engine);
    return measure_curve(engine, flags);
  }
  const std::vector<PromptEntry> entries =
      flags.prompt.prompts ? read_prompts(flags.prompt) : parse_prompts(kBuiltInPrompts, "the built-in prompts");
  const Framer framer(flags.prompt);
  const Request request = make_request(flags.run);
  if (request.max_tokens.value_or(2) < 2) throw UsageError("--max-tokens: timing a reply takes at least 2 tokens");
  Engine engine = load_engine(flags.run.engine);
  const std::vector<BenchPrompt> prompts = make_prompts(flags, entries, framer, request, engine);
  flags.replay ? replay_policies(engine, flags, prompts) : compare_with_plain(engine, flags, prompts);
}

void add_bench_flags(Parser& command, BenchFlags& flags) {
  Flag prompts = add_prompts_file_flags(command, flags.prompt);
  const Section section(command, "Measurement (default: the built-in prompts)");
  section.number("--every", flags.every, kFromOne, "Take only every Nth prompt");
  section.number("--rounds", flags.rounds, kFromOne, "Repeat N times (default: 1, or 7 with --curve)");
  Flag curve = section.flag("--curve", flags.curve, "Time one pass by its number of tokens").excludes(prompts);
  section.number("--depth", flags.depth, kFromZero, "Tokens of context before each pass of the curve").needs(curve);
  section.flag("--replay", flags.replay, "Compare the controller with fixed chains on a fake clock").excludes(curve);
  set_workload_defaults(flags.run.request);
  add_run_flags(command, flags.run);
}

}  // namespace

Command bench_command() {
  return make_command("bench", "Measure speculation against plain decoding", bench, add_bench_flags);
}

}  // namespace brinco::cli
