#include "plan/forecast.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <set>

#include "api/memory_plan.h"
#include "base/hash.h"
#include "base/system.h"
#include "batch/token_tree.h"
#include "plan/command.h"
#include "plan/textbook.h"

namespace brinco::plan {
namespace {

constexpr std::array kClients = {1, 2, 4, 8, 16, 32};
constexpr double kLeastGain = 1.05;

constexpr int kLeastCacheTokens = 256;  // an engine does not start with fewer
constexpr std::uint64_t kAnyMemory = std::uint64_t{1} << 62;

constexpr int kDraws = 1000;

// The standard deviation of a speed-up that the simulation's own simplifications add.
constexpr double kModelNoise = 0.025;

// About how many percent a speed-up moves with a point of acceptance.
constexpr double kLeverage = 2;

// A replica counts as idle when it is busy for this share of the time.
constexpr double kIdleShare = 1e-3;

constexpr double kMostReplicas = 1e9;

// One way of decoding, as it is simulated.
struct Trial {
  Scenario scene;
  Performance* performance;
  std::vector<Stats> alone;
};

struct Totals {
  double first = 0;
  double decode = 0;

  void add(const Stats& stats) {
    first += stats.first_token_seconds;
    decode += stats.decode_seconds;
  }
  double whole() const { return first + decode; }
};

Totals total_of(const std::vector<Stats>& requests) {
  Totals totals;
  for (const Stats& stats : requests) totals.add(stats);
  return totals;
}

// Sets the memory and whether it fits. Returns the tokens of cache that the goal's memory would allow, or 0 for any.
int weigh(const Description& target, const Description* draft, const Evidence& evidence, const Options& options,
          Performance& performance) {
  std::int64_t longest = 0;
  for (const Text& text : evidence.texts) longest = std::max<std::int64_t>(longest, text.prompt_size + text.max_tokens);
  EngineOptions engine{.context = options.engine.context};
  engine.cache_tokens = static_cast<int>(std::clamp<std::int64_t>(
      options.goal.concurrency * longest, std::max(kLeastCacheTokens, engine.context), 1 << 29));
  // With a page more, an engine that is allowed this much does start.
  const std::uint64_t page = kPageTokens * (target.kv_bytes_per_token + (draft ? draft->kv_bytes_per_token : 0));
  performance.memory_bytes = plan_memory(target, draft, engine, kAnyMemory).total_bytes() + page;
  performance.fits = options.goal.memory == 0 || performance.memory_bytes <= options.goal.memory;
  if (options.goal.memory == 0 || !performance.fits) return 0;
  engine.cache_tokens = 0;
  engine.memory = options.goal.memory;
  return plan_memory(target, draft, engine, kAnyMemory).pages * kPageTokens;
}

void run_alone(Trial& trial, const Workload& workload) {
  trial.alone = simulate_alone(trial.scene);
  const Totals totals = total_of(trial.alone);
  trial.performance->first_token_seconds = totals.first / workload.prompts;
  trial.performance->token_seconds = totals.decode / (workload.reply_tokens - workload.prompts);
  trial.performance->request_seconds = totals.whole() / workload.prompts;
}

void run_trial(Trial& trial, const Plan& plan) {
  run_alone(trial, plan.workload);
  Performance& performance = *trial.performance;
  std::set<int> counts(kClients.begin(), kClients.end());
  counts.insert(plan.goal.concurrency);
  double most = 0;
  for (const int clients : counts) {
    most = std::max(most, performance.loads.emplace_back(simulate_clients(trial.scene, clients)).tokens_per_second);
  }
  if (plan.goal.rate > 0 && performance.fits) {
    performance.fleet = size_fleet(trial.scene, plan.goal, most * plan.workload.prompts / plan.workload.reply_tokens);
  }
}

void run_trials(std::vector<Trial>& trials, const Options& options, const Plan& plan) {
  const int total = static_cast<int>(trials.size());
  const int threads = std::min(options.engine.threads > 0 ? options.engine.threads : total, usable_cores());
  std::vector<std::future<void>> running;  // each waits for its thread when it goes
  for (int done = 0; done < total; ++done) {
    options.on_progress({"simulating", done, total});
    while (std::ssize(running) < std::min(total, done + threads)) {
      running.push_back(std::async(std::launch::async, run_trial, std::ref(trials[running.size()]), std::cref(plan)));
    }
    running[done].get();
  }
}

// Twelve uniform numbers add up to nearly a normal one.
double normal(std::uint64_t key) {
  double sum = -6;
  for (int i = 0; i < 12; ++i) sum += to_uniform(mix(key, i));
  return sum;
}

Interval middle(std::vector<double> draws) {
  std::sort(draws.begin(), draws.end());
  return {draws[draws.size() / 40], draws[draws.size() - 1 - draws.size() / 40]};
}

// Draws the prompts again with replacement, and the speculative time again with this relative `noise`.
void add_intervals(const std::vector<Stats>& plain, const std::vector<Stats>& speculative, double noise, Setup& setup) {
  std::vector<double> decoding;
  std::vector<double> whole;
  for (int draw = 0; std::ssize(decoding) < kDraws; ++draw) {
    Totals slow;
    Totals fast;
    for (std::size_t i = 0; i < plain.size(); ++i) {
      const std::size_t chosen = mix(mix(0, draw), i) % plain.size();
      slow.add(plain[chosen]);
      fast.add(speculative[chosen]);
    }
    if (fast.decode <= 0) continue;
    fast.decode *= std::exp(noise * normal(mix(1, draw)));
    decoding.push_back(slow.decode / fast.decode);
    whole.push_back(slow.whole() / fast.whole());
  }
  setup.speedup_interval = middle(decoding);
  setup.request_speedup_interval = middle(whole);
}

double noise_of(const Evidence& evidence, const Contender* draft, int decoded) {
  const double timing = std::hypot(evidence.costs.noise, evidence.costs.noise, kModelNoise);
  if (draft == nullptr) return timing;
  // Texts that borrowed their guesses share the luck of those that were scored.
  const Score& score = draft->score;
  const double unscored = 1 - static_cast<double>(score.tokens) / decoded;
  const double luck = std::sqrt(score.acceptance() * (1 - score.acceptance()) / score.tokens * unscored);
  return std::hypot(timing, draft->costs.noise / 2, kLeverage * luck);
}

void compare(const Trial& plain, const Trial& trial, const Workload& workload, Setup& setup) {
  const Performance& base = *plain.performance;
  setup.speedup = base.token_seconds / setup.token_seconds;
  setup.request_speedup = base.request_seconds / setup.request_seconds;
  setup.extra_memory_bytes = setup.memory_bytes - base.memory_bytes;
  int rounds = 0;
  std::vector<double>& shares = setup.acceptance_by_position;
  for (const Stats& stats : trial.alone) {
    rounds += stats.rounds;
    shares.resize(std::max(shares.size(), stats.accepted_at.size()));
    for (std::size_t depth = 0; depth < stats.accepted_at.size(); ++depth) shares[depth] += stats.accepted_at[depth];
  }
  for (double& share : shares) share /= rounds;
  setup.tokens_per_pass = static_cast<double>(workload.reply_tokens - workload.prompts) / rounds;
  for (std::size_t i = 0; i < setup.loads.size(); ++i) {
    Load& load = setup.loads[i];
    load.speedup = load.tokens_per_second / base.loads[i].tokens_per_second;
    if (load.speedup >= kLeastGain) setup.gain_ends_at.reset();
    if (load.speedup < kLeastGain && !setup.gain_ends_at) setup.gain_ends_at = load.clients;
  }
}

void describe_draft(const Evidence& evidence, const Contender& draft, int depth, Setup& setup) {
  setup.draft = draft.name;
  setup.format = draft.description.run_format;
  setup.fit = draft.fit;
  setup.acceptance = draft.score.acceptance();
  setup.scored_tokens = evidence.real ? draft.score.tokens : 0;
  setup.break_even_acceptance = break_even(evidence.costs, draft.costs, depth);
  setup.textbook =
      best_textbook(*setup.acceptance, draft.costs.step_seconds(1, depth) / evidence.costs.step_seconds(1, depth),
                    pass_parameters(draft.description) / pass_parameters(evidence.target));
  setup.pass_seconds = pass_curve(draft.costs, depth);
}

TargetFormat forecast_format(const Evidence& evidence, const Contender& format, const Options& options,
                             const Plan& plan) {
  Performance performance;
  weigh(format.description, nullptr, evidence, options, performance);
  Trial trial{
      {.texts = evidence.texts, .target = {format.description.shape, format.costs}, .own_time = !plan.estimated},
      &performance};
  trial.scene.target.costs.per_choice = evidence.costs.per_choice;
  run_alone(trial, plan.workload);
  TargetFormat result{.format = format.quant,
                      .memory_bytes = performance.memory_bytes,
                      .fits = performance.fits,
                      .speedup = plan.plain.token_seconds / performance.token_seconds,
                      .request_speedup = plan.plain.request_seconds / performance.request_seconds,
                      .token_seconds = performance.token_seconds,
                      .scored_tokens = format.score.tokens,
                      .pass_seconds = pass_curve(format.costs, usual_depth(evidence.texts)),
                      .command = command_line(options, format.quant, "", "")};
  if (format.score.tokens > 0) result.departure = 1 - format.score.acceptance();
  return result;
}

}  // namespace

std::optional<double> break_even(const CostModel& target, const CostModel& draft, int depth) {
  const auto pays = [&](double acceptance) {
    for (int guesses = 1; guesses <= kMaxGuesses; ++guesses) {
      const double round =
          target.step_seconds(guesses + 1, depth) + guesses * (draft.step_seconds(1, depth) + draft.per_choice);
      if (expected_tokens(acceptance, guesses) * target.step_seconds(1, depth) >= round) return true;
    }
    return false;
  };
  if (!pays(1)) return {};
  double low = 0;
  double high = 1;
  while (high - low > 1e-4) {
    const double half = (low + high) / 2;
    (pays(half) ? high : low) = half;
  }
  return high;
}

Fleet size_fleet(const Scenario& scene, const Goal& goal, double capacity) {
  const auto with = [&](double replicas) {
    return Fleet{static_cast<int>(replicas), simulate_arrivals(scene, goal.rate / replicas)};
  };
  // Fewer could not keep up for long, however a short simulation of them ends.
  double too_few = std::min(std::floor(goal.rate / capacity), kMostReplicas);
  Fleet fleet = with(too_few + 1);
  if (fleet.p95_seconds <= goal.latency) return fleet;
  const double idle_seconds = simulate_arrivals(scene, kIdleShare * capacity);
  if (idle_seconds > goal.latency) return {{}, idle_seconds};
  while (fleet.p95_seconds > goal.latency) {
    too_few = *fleet.replicas;
    if (2 * too_few > kMostReplicas) return {{}, idle_seconds};
    fleet = with(2 * too_few);
  }
  // To within a percent, which is finer than the simulation can tell.
  while (*fleet.replicas - too_few > std::max(1.0, too_few / 100)) {
    const Fleet half = with(std::floor((too_few + *fleet.replicas) / 2));
    if (half.p95_seconds <= goal.latency) {
      fleet = half;
    } else {
      too_few = *half.replicas;
    }
  }
  return fleet;
}

void forecast(const Evidence& evidence, const Options& options, Plan& plan) {
  const int depth = usual_depth(evidence.texts);
  plan.format = evidence.target.run_format;
  plan.pass_seconds = pass_curve(evidence.costs, depth);
  plan.workload = {.prompts = static_cast<int>(evidence.texts.size()),
                   .max_tokens = *options.request.max_tokens,
                   .temperature = evidence.texts.front().sampling.temperature};
  for (const Text& text : evidence.texts) {
    plan.workload.prompt_tokens += text.prompt_size;
    plan.workload.reply_tokens += text.reply_size();
  }

  std::vector<Trial> trials;
  const auto add_trial = [&](const Contender* draft, Performance& performance) -> Scenario& {
    Scenario& scene = trials.emplace_back(Trial{evidence.scene(draft), &performance}).scene;
    scene.cache_tokens = weigh(evidence.target, draft ? &draft->description : nullptr, evidence, options, performance);
    scene.own_time = !plan.estimated;
    return scene;
  };
  const auto draft_of = [&](std::size_t candidate) {
    return candidate == 0 ? nullptr : &evidence.drafts[candidate - 1];
  };
  add_trial(nullptr, plan.plain).lookup = false;
  plan.candidates.resize(1 + evidence.drafts.size());
  for (std::size_t i = 0; i < plan.candidates.size(); ++i) add_trial(draft_of(i), plan.candidates[i]);
  run_trials(trials, options, plan);

  for (std::size_t i = 0; i < plan.candidates.size(); ++i) {
    Setup& setup = plan.candidates[i];
    const Contender* draft = draft_of(i);
    setup.draft = "none";
    setup.command = command_line(options, options.engine.quant, draft ? draft->name : "", draft ? draft->quant : "");
    if (draft != nullptr) describe_draft(evidence, *draft, depth, setup);
    compare(trials[0], trials[i + 1], plan.workload, setup);
    add_intervals(trials[0].alone, trials[i + 1].alone,
                  noise_of(evidence, draft, plan.workload.reply_tokens - plan.workload.prompts), setup);
  }
  for (const Contender& format : evidence.formats)
    plan.targets.push_back(forecast_format(evidence, format, options, plan));
}

}  // namespace brinco::plan
