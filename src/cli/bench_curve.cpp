// The cost of a pass of the target by its number of tokens.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "api/runtime.h"
#include "base/fail.h"
#include "base/hash.h"
#include "cli/bench.h"
#include "cli/console.h"
#include "draft/pass_timer.h"

namespace brinco::cli {
namespace {

constexpr int kUsualRounds = 7;
constexpr int kMostWithLogits = 16;
constexpr int kTokenCounts[] = {1, 2, 4, 6, 8, 16, 128};

using Samples = std::map<int, std::vector<double>>;

Json medians(Samples& samples) {
  Json table = Json::object();
  for (auto& [tokens, seconds] : samples) {
    std::sort(seconds.begin(), seconds.end());
    table[std::to_string(tokens)] = 1e3 * (seconds[seconds.size() / 2] + seconds[(seconds.size() - 1) / 2]) / 2;
  }
  return table;
}

void print_table(const Json& report) {
  const bool deep = report.contains("empty_pass_ms");
  std::string text = setup_line(report);
  text += fmt::format("\nMedian pass after {} tokens of context\ntokens        ms  over 1 token{}\n",
                      report["depth"].get<int>(), deep ? "  ms with no context" : "");
  for (const auto& [tokens, ms] : report["pass_ms"].items()) {
    text += fmt::format("{:>6}{:>10.1f}{:>13.2f}x", tokens, ms.get<double>(),
                        ms.get<double>() / report["pass_ms"]["1"].get<double>());
    text += deep ? fmt::format("{:>20.1f}\n", report["empty_pass_ms"][tokens].get<double>()) : "\n";
  }
  print_foreign(text);
}

}  // namespace

void measure_curve(Engine& engine, const BenchFlags& flags) {
  if (flags.depth >= engine.context()) {
    throw UsageError(cat("--depth: ", flags.depth, " leaves no room in the context of ", engine.context()));
  }
  Runner& runner = *EngineInternals::runtime(engine).target().runner;
  // Really written: pages that were never touched would all read as one cached page of zeros.
  std::vector<Token> tokens(flags.depth);
  for (int i = 0; i < flags.depth; ++i) tokens[i] = static_cast<Token>(mix(1, i) % runner.shape().vocab);
  KvSequence context(flags.depth);
  KvSequence empty(0);
  runner.read(context, tokens);

  const SteadyClock clock;
  Samples deep;
  Samples shallow;
  for (int round = -1; round < flags.rounds.value_or(kUsualRounds); ++round) {
    for (const int rows : kTokenCounts) {
      if (flags.depth + rows > engine.context()) break;
      const auto sample = [&](KvSequence& sequence, Samples& samples) {
        const double seconds = time_pass(runner, sequence, rows, rows <= kMostWithLogits ? rows : 1, clock);
        if (round >= 0) samples[rows].push_back(seconds);
      };
      sample(context, deep);
      if (flags.depth > 0 && runner.kv().room(empty) >= rows) sample(empty, shallow);
    }
  }
  runner.kv().close(context);

  Json report = describe_setup(engine, flags.run.engine);
  report["depth"] = flags.depth;
  report["pass_ms"] = medians(deep);
  if (shallow.size() == deep.size()) report["empty_pass_ms"] = medians(shallow);
  flags.run.json ? print_json(report) : print_table(report);
}

}  // namespace brinco::cli
