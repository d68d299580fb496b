// The cost of a pass of the target by its number of tokens.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "api/engine_info.h"
#include "api/runtime.h"
#include "base/fail.h"
#include "cli/bench.h"
#include "cli/console.h"
#include "cost/pass_timer.h"

namespace brinco::cli {
namespace {

constexpr int kDefaultRounds = 7;

void print_curve(const Json& report) {
  const bool deep = report.contains("empty_pass_ms");
  std::string text = setup_line(report);
  text += fmt::format("\nMedian pass after {} tokens of context\ntokens        ms  over 1 token{}\n",
                      report["depth"].get<int>(), deep ? "  ms with no context" : "");
  for (const auto& [tokens, ms] : report["pass_ms"].items()) {
    text += fmt::format("{:>6}{:>10.1f}{:>13.2f}x", tokens, ms.get<double>(),
                        ms.get<double>() / report["pass_ms"]["1"].get<double>());
    text += deep ? fmt::format("{:>20.1f}\n", report["empty_pass_ms"][tokens].get<double>()) : "\n";
  }
  if (report.contains("tree_ms")) {
    text += fmt::format("A tree of 8 guesses, with its commit: {:.1f} ms\n", report["tree_ms"].get<double>());
  }
  print_untrusted(text);
}

}  // namespace

void measure_curve(Runtime& runtime, const BenchFlags& flags) {
  if (flags.depth >= runtime.context()) {
    throw UsageError(cat("--depth: ", flags.depth, " leaves no room in the context of ", runtime.context()));
  }
  const Description& model = runtime.target().description;
  const SteadyClock clock;
  PassTimer timer(runtime.backend(), *runtime.target().runner, {model.shape.work, model.parameters, model.weight_bytes},
                  flags.depth, clock, model.timing_text);
  const int rounds = flags.rounds.value_or(kDefaultRounds);
  const PassTimer::Curves curves = timer.time_chains(runtime.context(), rounds);

  Json report = describe_setup(engine_info(runtime), flags.run.engine);
  report["depth"] = flags.depth;
  report["pass_ms"] = pass_ms_json(curves.deep);
  if (flags.depth > 0) report["empty_pass_ms"] = pass_ms_json(curves.empty);
  if (runtime.context() >= kMaxRows) report["tree_ms"] = 1000 * timer.time_tree_rounds(rounds);
  flags.run.json ? print_json(report) : print_curve(report);
}

}  // namespace brinco::cli
