#include "check/rejection_rule.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/hash.h"
#include "check/harness.h"
#include "draft/lookup_drafter.h"

namespace brinco::check {
namespace {

constexpr int kDrawsPerJob = 500;
constexpr int kChain = 2;
constexpr int kContext = 2048;
constexpr RunnerOptions kRunner{.pages = 2 * kContext / kPageTokens, .max_rows = 32};

// A bridged drafter calls a tokenizer for every candidate, so it gets this much fewer draws.
constexpr int kBridgedShare = 5;

struct Setting {
  const char* name;
  float temperature;
  int top_k;
  double top_p;
};

// The first cuts off much of both distributions, which shows up a q that was taken before the cut.
constexpr Setting kSettings[] = {{"rejection rule, top-k", 1.5F, 4, 1}, {"rejection rule, top-p", 0.8F, 40, 0.9}};

class FrozenModel final : public Model {
 public:
  FrozenModel(Backend& backend, std::span<const float> logits) : logits_(backend.allocate(logits.size())) {
    shape_.vocab = static_cast<int>(logits.size());
    backend.write(logits, *logits_);
  }

  const ModelShape& shape() const override { return shape_; }

  Rows forward(const ForwardPass& pass) const override {
    return {.buffer = logits_.get(), .count = static_cast<int>(pass.batch.outputs.size()), .width = shape_.vocab};
  }

 private:
  ModelShape shape_{.layers = 1, .width = 1, .context = kContext};
  std::unique_ptr<Buffer> logits_;
};

struct Counter final : Listener {
  void on_token(const Emitted& emitted) override { ++counts[emitted.token]; }
  void on_finish(Result finished) override { result = std::move(finished); }
  void on_error(const std::string& message) override { error = message; }

  std::map<Token, int> counts;
  Result result;
  std::optional<std::string> error;
};

// Not the sampler's own code, which is what is being tested.
std::vector<Candidate> likeliest(std::span<const float> logits, int count) {
  std::vector<Candidate> all;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (std::isfinite(logits[token])) all.push_back({token, logits[token]});
  }
  const auto end = all.begin() + std::min<std::ptrdiff_t>(count, std::ssize(all));
  std::partial_sort(all.begin(), end, all.end(), ranks_before);
  return {all.begin(), end};
}

float sureness(const Moment& moment) {
  const std::vector<Candidate> best = likeliest(moment.target, kSettings[0].top_k);
  return best.front().logit - best.back().logit;
}

struct Expectation {
  SamplerSettings sampling;
  std::map<Token, double> chances;
};

Expectation expect(std::span<const float> logits, const Setting& setting) {
  const std::vector<Candidate> best = likeliest(logits, setting.top_k);
  const auto weight = [&](const Candidate& candidate) {
    return std::exp((static_cast<double>(candidate.logit) - best[0].logit) / setting.temperature);
  };
  double total = 0;
  for (const Candidate& candidate : best) total += weight(candidate);

  Expectation expectation{{.temperature = setting.temperature, .top_k = setting.top_k}};
  double kept = 0;
  for (const Candidate& candidate : best) {
    kept += expectation.chances[candidate.token] = weight(candidate);
    if (setting.top_p == 1 || kept < setting.top_p * total) continue;
    // The cut goes through the middle of this token, so that rounding cannot move it to another.
    expectation.sampling.top_p = static_cast<float>((kept - weight(candidate) / 2) / total);
    break;
  }
  for (auto& [token, chance] : expectation.chances) chance /= kept;
  return expectation;
}

// The relative entropy of two coins.
double divergence(double observed, double expected) {
  const auto term = [](double a, double b) { return a > 0 ? a * std::log(a / b) : 0; };
  return term(observed, expected) + term(1 - observed, 1 - expected);
}

// By Chernoff's bound, a frequency strays this far to one side with a chance of at most exp(-draws * divergence).
// Unlike chi-square it holds for rare tokens too, so the false-alarm rate is a true bound.
Frequency most_surprising(std::map<Token, double> chances, std::map<Token, int> counts, int draws) {
  const auto sides = static_cast<double>(2 * chances.size());
  for (const auto& [token, count] : counts) chances.try_emplace(token, 0);
  Frequency worst;
  double furthest = -1;
  for (const auto& [token, expected] : chances) {
    const double observed = static_cast<double>(counts[token]) / draws;
    const double distance = divergence(observed, expected);
    if (distance <= furthest) continue;
    furthest = distance;
    worst = {0, token, expected, observed, std::min(1.0, sides * std::exp(-draws * distance))};
  }
  return worst;
}

void draw(const Subject& subject, const Moment& moment, Job job, int draws, Counter& counter, Run& run) {
  const std::unique_ptr<Backend> backend = make_reference_backend();
  const FrozenModel target(*backend, moment.target);
  Runner target_runner(*backend, target, kRunner);
  std::optional<FrozenModel> draft;
  std::optional<Runner> draft_runner;
  if (subject.draft) draft_runner.emplace(*backend, draft.emplace(*backend, moment.draft), kRunner);
  Drafters drafters;
  drafters.push_back(subject.draft ? subject.make_drafter(*draft_runner) : make_lookup_drafter());
  Harness harness(target_runner, *subject.vocabulary, kContext, std::move(drafters));

  while (run.tokens < draws) {
    job.sampling.seed = mix(job.sampling.seed, run.tokens);
    job.max_tokens = std::min(kDrawsPerJob, draws - run.tokens);
    harness.core().submit(job, counter);
    harness.finish();
    if (counter.error) fail(*counter.error);
    run.tokens += *job.max_tokens;
    run.drafted += counter.result.stats.drafted;
    run.accepted += counter.result.stats.accepted;
  }
}

Run test(const Subject& subject, const Options& options, const Moment& moment, const Setting& setting) {
  const Expectation expectation = expect(moment.target, setting);
  Job job{.prompt = moment.lead,
          .sampling = expectation.sampling,
          .speculation = {.draft_tokens = kChain, .accept = Accept::kRejection}};
  job.sampling.seed = mix(options.sampling.seed, setting.top_k);
  Run run{setting.name};
  Counter counter;
  try {
    draw(subject, moment, job, subject.bridged ? options.draws / kBridgedShare : options.draws, counter, run);
  } catch (const Error& error) {
    return {.name = setting.name, .outcome = Outcome::kError, .note = error.what()};
  }
  run.frequency = most_surprising(expectation.chances, counter.counts, run.tokens);
  run.frequency->position = moment.position;
  if (run.drafted == 0) run.outcome = Outcome::kNoGuesses;
  if (run.frequency->p_value < kFalseAlarmRate / std::size(kSettings)) run.outcome = Outcome::kDifferent;
  return run;
}

}  // namespace

std::vector<Run> test_rejection_rule(const Subject& subject, const Options& options, std::span<const Moment> moments) {
  std::vector<std::pair<float, std::size_t>> order;
  order.reserve(moments.size());
  for (std::size_t i = 0; i < moments.size(); ++i) order.emplace_back(sureness(moments[i]), i);
  std::sort(order.begin(), order.end());

  std::vector<Run> runs;
  for (const Setting& setting : kSettings) {
    if (options.on_progress) options.on_progress(setting.name);
    runs.push_back(order.empty() ? Run{setting.name, Outcome::kNoGuesses}
                                 : test(subject, options, moments[order[runs.size() % order.size()].second], setting));
  }
  return runs;
}

}  // namespace brinco::check
