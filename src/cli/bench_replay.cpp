// The controller against fixed chains on a fake clock: recorded replies and guesses, and this machine's pass costs.
#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>

#include "api/engine_info.h"
#include "api/runtime.h"
#include "cli/bench.h"
#include "cli/console.h"
#include "simulate/recorder.h"

namespace brinco::cli {
namespace {

constexpr int kChains[] = {1, 2, 3, 4, 5, 6, 8, 12};

struct Time {
  double decode = 0;
  double request = 0;
};

// By category; the empty name holds the sum.
using Times = std::map<std::string, Time>;

// Each policy starts as a new process would, and each request with no cached prefix and no remembered reply.
Times replay_all(sim::Scenario scenario, const std::vector<BenchPrompt>& prompts, const Speculation& speculation) {
  scenario.speculation = speculation;
  sim::Simulation simulation(std::move(scenario));
  Times times;
  for (int number = 0; number < std::ssize(prompts); ++number) {
    simulation.core().forget();
    const sim::Ending& request = simulation.submit(number, simulation.clock().now());
    while (!request.ended) simulation.step();
    for (Time* time : {&times[prompts[number].category], &times[""]}) {
      time->decode += request.result.stats.decode_seconds;
      time->request += request.result.stats.first_token_seconds + request.result.stats.decode_seconds;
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
  std::vector<sim::Text> texts;
  for (const BenchPrompt& prompt : prompts) {
    note(fmt::format("[{}/{}] recording {}", texts.size() + 1, prompts.size(), prompt.category));
    const Job job = runtime.make_job(prompt.request);
    const Result result = sim::run_jobs(runtime.core(), {&job, 1}, [](int, int) {}).front();
    const auto prompt_size = static_cast<int>(job.prompt.size());
    sim::Text& text = texts.emplace_back(
        sim::Text{job.prompt, prompt_size, std::min(*job.max_tokens, runtime.context() - prompt_size), job.sampling});
    text.tokens.insert(text.tokens.end(), result.tokens.begin(), result.tokens.end());
    runtime.core().forget();
  }
  const ModelShape& shape = runtime.target().description.shape;
  sim::Score score;
  sim::Scenario scenario{.texts = texts, .target = {shape, runtime.controller().target_costs()}, .lookup = true};
  if (runtime.draft() != nullptr) {
    const std::unique_ptr<Drafter> drafter = runtime.make_model_drafter();
    for (int number = 0; number < std::ssize(texts); ++number) {
      sim::score_text(*drafter, shape, texts, number, {}, score, [](int) {});
    }
    scenario.draft = {runtime.draft()->description.shape, runtime.controller().drafter_costs(0)};
    scenario.score = &score;
  }
  const Times plain = replay_all(scenario, prompts, {.enabled = false});
  note("replaying the controller");
  const Times automatic = replay_all(scenario, prompts, speculation);
  std::map<int, Times> chains;
  for (const int chain : kChains) {
    note(fmt::format("replaying a chain of {}", chain));
    speculation.draft_tokens = chain;
    chains[chain] = replay_all(scenario, prompts, speculation);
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
