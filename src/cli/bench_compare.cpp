// Compares plain and speculative decoding, in pairs of requests whose order alternates.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/hash.h"
#include "base/system.h"
#include "cli/bench.h"
#include "cli/console.h"

namespace brinco::cli {
namespace {

// Sums over the requests of one decoding mode.
struct ModeTotals {
  int requests = 0;
  int decoded = 0;  // tokens after the first
  Stats stats;

  void add(const ModeTotals& other) {
    requests += other.requests;
    decoded += other.decoded;
    for (const auto count : {&Stats::rounds, &Stats::drafted, &Stats::accepted}) stats.*count += other.stats.*count;
    for (const auto time :
         {&Stats::first_token_seconds, &Stats::decode_seconds, &Stats::draft_seconds, &Stats::verify_seconds}) {
      stats.*time += other.stats.*time;
    }
  }
  double token_seconds() const { return stats.decode_seconds / decoded; }
};

struct Pair {
  ModeTotals plain;
  ModeTotals speculative;

  void add(const Pair& other) {
    plain.add(other.plain);
    speculative.add(other.speculative);
  }
  bool timed() const { return plain.decoded > 0 && speculative.decoded > 0; }

  // Compares the time for each token, since under the rejection rule the two replies may differ in length.
  double speedup() const { return plain.token_seconds() / speculative.token_seconds(); }
  double request_speedup() const {
    return (plain.stats.first_token_seconds + plain.stats.decode_seconds) /
           (speculative.stats.first_token_seconds + speculative.token_seconds() * plain.decoded);
  }
};

ModeTotals totals_of(const Result& result) { return {1, static_cast<int>(result.tokens.size()) - 1, result.stats}; }

// The 95% bootstrap interval of the speed-up. Null for one pair.
Json bootstrap_interval(const std::vector<Pair>& pairs) {
  if (pairs.size() < 2) return {};
  constexpr int kDraws = 2000;
  std::vector<double> speedups;
  for (int draw = 0; draw < kDraws; ++draw) {
    Pair total;
    for (std::size_t i = 0; i < pairs.size(); ++i) total.add(pairs[mix(mix(0, draw), i) % pairs.size()]);
    if (total.timed()) speedups.push_back(total.speedup());
  }
  std::sort(speedups.begin(), speedups.end());
  const std::size_t tail = speedups.size() / 40;  // 2.5% at each end
  return {speedups[tail], speedups[speedups.size() - 1 - tail]};
}

Json describe(const ModeTotals& totals) {
  const Stats& stats = totals.stats;
  return {{"ms_per_token", 1e3 * totals.token_seconds()},
          {"tokens_per_pass", static_cast<double>(totals.decoded) / stats.rounds},
          {"first_token_seconds", stats.first_token_seconds / totals.requests},
          {"decode_seconds", stats.decode_seconds},
          {"draft_seconds", stats.draft_seconds},
          {"verify_seconds", stats.verify_seconds},
          {"other_seconds", stats.decode_seconds - stats.draft_seconds - stats.verify_seconds},
          {"rounds", stats.rounds},
          {"drafted", stats.drafted},
          {"accepted", stats.accepted}};
}

// Null if every reply ended at its first token.
Json summarise(const std::vector<Pair>& pairs) {
  Pair total;
  for (const Pair& pair : pairs) total.add(pair);
  if (!total.timed()) return {};
  return {{"requests", total.plain.requests},
          {"tokens", total.plain.decoded + total.plain.requests},
          {"speedup", total.speedup()},
          {"speedup_interval", bootstrap_interval(pairs)},
          {"request_speedup", total.request_speedup()},
          {"plain", describe(total.plain)},
          {"speculative", describe(total.speculative)}};
}

std::string comparison_row(const std::string& name, const Json& summary) {
  if (summary.is_null()) return fmt::format("{:<16} no reply went past its first token\n", name);
  const auto number = [&](const char* pointer) { return summary[Json::json_pointer(pointer)].get<double>(); };
  const std::string spread =
      summary["speedup_interval"].is_null()
          ? ""
          : fmt::format("{:.2f}-{:.2f}", number("/speedup_interval/0"), number("/speedup_interval/1"));
  return fmt::format("{:<16}{:>7.0f}{:>10.1f}{:>13.1f}{:>9.2f}x  {:<9}{:>10.2f}x{:>15.2f}\n", name, number("/tokens"),
                     number("/plain/ms_per_token"), number("/speculative/ms_per_token"), number("/speedup"), spread,
                     number("/request_speedup"), number("/speculative/tokens_per_pass"));
}

void print_comparison(const Json& report) {
  std::string text = setup_line(report);
  text += "\n                          ms a token       speed-up of         whole\n";
  text += "category         tokens     plain  speculative  decoding  (95%)       requests  tokens a pass\n";
  for (const auto& [name, summary] : report["categories"].items()) text += comparison_row(name, summary);
  text += comparison_row("all", report);
  const Json& speculative = report["speculative"];
  const auto share = [&](const char* part) {
    return 100 * speculative[part].get<double>() / speculative["decode_seconds"].get<double>();
  };
  text += fmt::format("\nSpeculative decoding time: {:.0f}% drafting, {:.0f}% verifying, {:.0f}% the rest\n",
                      share("draft_seconds"), share("verify_seconds"), share("other_seconds"));
  text += fmt::format("First token: {:.2f} s plain, {:.2f} s speculative\nPeak memory: {}\n",
                      report["plain"]["first_token_seconds"].get<double>(),
                      speculative["first_token_seconds"].get<double>(), format_bytes(report["peak_memory_bytes"]));
  text += report["identical"] == true ? "Every reply equals plain decoding's.\n"
                                      : "The rejection rule keeps the distribution, not the text, so replies differ.\n";
  print_untrusted(text);
}

}  // namespace

void compare_with_plain(Engine& engine, const BenchFlags& flags, const std::vector<BenchPrompt>& prompts) {
  // The first request would otherwise be slowed by page faults in the buffers.
  BenchPrompt warm_up = prompts.front();
  warm_up.request.max_tokens = 2;
  run_cold(engine, warm_up, false);

  const int rounds = flags.rounds.value_or(1);
  bool identical = true;
  std::vector<Pair> pairs;
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < prompts.size(); ++i) {
      const bool speculative_first = (round + i) % 2 == 1;
      Result plain = run_cold(engine, prompts[i], speculative_first);
      Result speculative = run_cold(engine, prompts[i], !speculative_first);
      if (speculative_first) std::swap(plain, speculative);
      const bool same = plain.tokens == speculative.tokens && plain.text == speculative.text;
      const bool may_differ = prompts[i].request.speculation.accept == Accept::kRejection;
      identical = identical && same;
      if (!same && !may_differ) fail(prompts[i].origin, ": the speculative reply differs from the plain one");
      const Pair& pair = pairs.emplace_back(Pair{totals_of(plain), totals_of(speculative)});
      note(fmt::format("[{}/{}] {}: {} tokens{}", pairs.size(), rounds * prompts.size(), prompts[i].category,
                       plain.tokens.size(), pair.timed() ? fmt::format(", {:.2f}x", pair.speedup()) : ""));
    }
  }

  const Json overall = summarise(pairs);
  if (overall.is_null()) fail("every reply ended at its first token, so there is no decoding to time");
  Json report = describe_setup(engine.info(), flags.run.engine);
  report.update(overall);
  for (const std::string& category : categories_of(prompts)) {
    std::vector<Pair> chosen;
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      if (prompts[i % prompts.size()].category == category) chosen.push_back(pairs[i]);
    }
    report["categories"][category] = summarise(chosen);
  }
  report["identical"] = identical;
  report["peak_memory_bytes"] = peak_resident_memory();
  flags.run.json ? print_json(report) : print_comparison(report);
}

}  // namespace brinco::cli
