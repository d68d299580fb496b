// The controller against fixed chains on a fake clock: real drafters, recorded replies, and this machine's pass costs.
#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>

#include "api/engine_info.h"
#include "api/runtime.h"
#include "cli/bench.h"
#include "cli/console.h"
#include "draft/lookup_drafter.h"
#include "draft/replay.h"

namespace brinco::cli {
namespace {

constexpr int kChains[] = {1, 2, 3, 4, 5, 6, 8, 12};

struct Recording {
  std::string category;
  std::vector<Token> tokens;
  ReplayRequest request;
};

struct Time {
  double decode = 0;
  double request = 0;
};

// By category; the empty name holds the sum.
using Times = std::map<std::string, Time>;

// Runs one request to its end on this thread, with no cached prefix and no remembered reply.
Result generate_cold(Runtime& runtime, const Request& request) {
  struct Outcome final : Listener {
    void on_token(const Emitted&) override {}
    void on_finish(Result finished) override { result = std::move(finished); }
    void on_error(const std::string& message) override { error = message; }
    std::optional<Result> result;
    std::optional<std::string> error;
  } outcome;
  runtime.core().forget();
  runtime.core().submit(runtime.make_job(request), outcome);
  while (!outcome.result && !outcome.error) runtime.core().step();
  if (outcome.error) throw Error(*outcome.error);
  return std::move(*outcome.result);
}

Recording record(Runtime& runtime, const BenchPrompt& prompt) {
  Result result = generate_cold(runtime, prompt.request);
  const auto prompt_size = static_cast<int>(result.prompt_tokens.size());
  Recording recording{prompt.category,
                      std::move(result.prompt_tokens),
                      {.prompt_size = prompt_size,
                       .max_tokens = std::min(*prompt.request.max_tokens, runtime.context() - prompt_size),
                       .vocab = runtime.target().description.shape.vocab,
                       .sampling = runtime.make_job(prompt.request).sampling}};
  recording.tokens.insert(recording.tokens.end(), result.tokens.begin(), result.tokens.end());
  return recording;
}

// Each policy starts as a new process would.
Times replay_all(Runtime& runtime, const std::vector<Recording>& recordings, const Speculation& speculation) {
  const CostModel& target = runtime.controller().target_costs();
  FakeClock clock;
  Speculator speculator(target, clock);
  if (runtime.draft() != nullptr) {
    const CostModel& costs = runtime.controller().drafter_costs(0);
    speculator.add(charge_to_clock(runtime.make_model_drafter(), costs, clock), costs);
  }
  speculator.add(make_lookup_drafter());
  Times times;
  for (const Recording& recording : recordings) {
    ReplayRequest request = recording.request;
    request.tokens = recording.tokens;
    request.opening =
        split_prompt(runtime.target().description.shape, request.tokens.first(request.prompt_size)).opening;
    request.drafters = speculator.allowed(speculation);
    request.chain = speculation.draft_tokens;
    speculator.forget();
    const Replayed replayed = replay(request, speculator, target, clock);
    for (Time* time : {&times[recording.category], &times[""]}) {
      time->decode += replayed.decode_seconds;
      time->request += replayed.prompt_seconds + replayed.decode_seconds;
    }
  }
  return times;
}

std::string replay_row(const std::string& name, const Json& row) {
  std::string text = fmt::format("{:<16}", name);
  for (const Json& speedup : row["chains"]) text += fmt::format("{:>6.2f}", speedup.get<double>());
  return text + fmt::format("{:>11.2f}{:>11.2f}{:>16.2f}\n", row["speedup"].get<double>(),
                            row["over_best_chain"].get<double>(), row["request_speedup"].get<double>());
}

void print_replay(const Json& report) {
  std::string text = setup_line(report) + "\nSpeed-up over plain, replayed on a fake clock\nchain of        ";
  for (const int chain : kChains) text += fmt::format("{:>6}", chain);
  text += "  automatic  over best  whole requests\n";
  for (const auto& [name, row] : report["categories"].items()) text += replay_row(name, row);
  print_untrusted(text + replay_row("all", report));
}

}  // namespace

void replay_policies(Runtime& runtime, const BenchFlags& flags, const std::vector<BenchPrompt>& prompts) {
  Speculation speculation = flags.run.request.speculation;
  if (speculation.accept == Accept::kRejection || speculation.draft_tokens > 0 || !speculation.prediction.empty()) {
    throw UsageError("--replay: it cannot be combined with --accept rejection, --draft-tokens or --prediction");
  }
  std::vector<Recording> recordings;
  for (const BenchPrompt& prompt : prompts) {
    note(fmt::format("[{}/{}] recording {}", recordings.size() + 1, prompts.size(), prompt.category));
    recordings.push_back(record(runtime, prompt));
  }
  runtime.core().forget();
  const Times plain = replay_all(runtime, recordings, {.enabled = false});
  note("replaying the controller");
  const Times automatic = replay_all(runtime, recordings, speculation);
  std::map<int, Times> chains;
  for (const int chain : kChains) {
    note(fmt::format("replaying a chain of {}", chain));
    speculation.draft_tokens = chain;
    chains[chain] = replay_all(runtime, recordings, speculation);
  }

  const auto summarise = [&](const std::string& name) {
    const auto speedup = [&](const Times& times) {
      return plain.at(name).decode > 0 ? plain.at(name).decode / times.at(name).decode : 1;
    };
    Json row{{"speedup", speedup(automatic)}, {"request_speedup", plain.at(name).request / automatic.at(name).request}};
    double best = 0;
    for (const auto& [chain, times] : chains) {
      row["chains"][std::to_string(chain)] = speedup(times);
      best = std::max(best, speedup(times));
    }
    row["over_best_chain"] = speedup(automatic) / best;
    return row;
  };
  Json report = describe_setup(engine_info(runtime), flags.run.engine);
  report.update(summarise(""));
  for (const std::string& category : categories_of(prompts)) report["categories"][category] = summarise(category);
  flags.run.json ? print_json(report) : print_replay(report);
}

}  // namespace brinco::cli
