#include "plan/simulator.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "base/fail.h"
#include "base/hash.h"
#include "draft/lookup_drafter.h"
#include "draft/model_drafter.h"
#include "plan/recorder.h"
#include "plan/stand_in.h"

namespace brinco::plan {
namespace {

// Each client sends at least this many requests. More texts than kMostTexts add time and tell little more.
constexpr int kRequestsEach = 2;
constexpr int kMostTexts = 96;

constexpr int kArrivals = 200;

// Pages cost nothing until they are used.
constexpr int kAmplePages = 1 << 20;

// As ModelDrafter::vote has it.
constexpr float kLeastConfidence = 0.01F;

class Wordless final : public Vocabulary {
 public:
  int size() const override { return 0; }
  std::string_view bytes(Token /*token*/) const override { return {}; }
  std::string_view piece(Token /*token*/) const override { return {}; }
};

int longest_request(std::span<const Text> texts) {
  int longest = 0;
  for (const Text& text : texts) longest = std::max(longest, text.prompt_size + text.max_tokens);
  return longest;
}

class Simulation {
 public:
  explicit Simulation(const Scene& scene)
      : own_time_(scene.own_time),
        script_(scene.texts, scene.score),
        context_(longest_request(scene.texts)),
        pages_(scene.cache_tokens == 0 ? kAmplePages : std::max(scene.cache_tokens, context_) / kPageTokens + 2),
        target_(StandIn::Role::kTarget, scene.target.shape, scene.target.costs, script_, pages_, clock_),
        speculator_(scene.target.costs.belief(scene.target.shape), clock_) {
    if (scene.draft) {
      draft_.emplace(StandIn::Role::kDraft, scene.draft->shape, scene.draft->costs, script_, pages_, clock_);
      const auto reader = [this](Draft& draft, int node, int output) { vote(draft, node, draft_->seen_by(output)); };
      speculator_.add(std::make_unique<ModelDrafter>(draft_->runner(), TokenMap(vocab(), vocab()), reader),
                      scene.draft->costs.belief(scene.draft->shape), scene.copy);
    }
    if (scene.lookup) speculator_.add(make_lookup_drafter());
    core_.emplace(target_.runner(), speculator_, wordless_, clock_, CoreOptions{.context = context_});
  }

  FakeClock& clock() { return clock_; }
  EngineCore& core() { return *core_; }
  const std::deque<Ending>& requests() const { return requests_; }
  int submitted() const { return static_cast<int>(requests_.size()); }

  int running() const {
    const CoreStatus status = core_->status();
    return status.running + status.waiting;
  }

  void submit(int number, double time, std::uint64_t tenant) {
    const Text& text = script_.text(number);
    Job job;
    job.prompt.assign(text.tokens.begin(), text.tokens.begin() + text.prompt_size);
    job.max_tokens = text.max_tokens;
    job.eos = {Script::kEnd};
    job.submitted = time;
    job.tenant = tenant;
    core_->submit(std::move(job), requests_.emplace_back());
  }

  // The texts in a random order, again and again. Each round has its own tenant, and so has never seen them.
  void submit_next(double time) {
    const int round = submitted() / script_.size();
    if (submitted() % script_.size() == 0) {
      order_.resize(script_.size());
      std::iota(order_.begin(), order_.end(), 0);
      std::sort(order_.begin(), order_.end(), [&](int a, int b) { return mix(round, a) < mix(round, b); });
    }
    submit(order_[submitted() % script_.size()], time, mix(0, round));
  }

  void step() {
    const double start = real_.now();
    core_->step();
    if (own_time_) clock_.advance(real_.now() - start);
  }

  void require_success() const {
    for (const Ending& request : requests_) {
      if (!request.error.empty()) fail("the simulation failed: ", request.error);
    }
  }

 private:
  int vocab() const { return script_.vocab(); }

  // One text cannot show what a draft says on a wrong branch. There it says what it does at that depth of the true one.
  void vote(Draft& draft, int node, int seen) const {
    const int number = script_.named_by(draft.tokens[draft.prompt_size - 1]);
    const int size = draft.size() + draft.tree[node].depth;
    const Guesses& guesses = script_.guesses(number, size - draft.prompt_size, size - seen);
    for (const Guess& guess : guesses) {
      if (&guess != guesses.data() && guess.confidence * draft.tree[node].chance < kLeastConfidence) break;
      draft.tree.vote(node, guess.token, 0, guess.confidence);
    }
  }

  bool own_time_;
  SteadyClock real_;
  FakeClock clock_;
  Wordless wordless_;
  Script script_;
  int context_;
  int pages_;
  StandIn target_;
  std::optional<StandIn> draft_;
  Speculator speculator_;
  std::vector<int> order_;
  std::deque<Ending> requests_;
  std::optional<EngineCore> core_;  // last, since it tells the requests when it goes
};

}  // namespace

std::vector<Stats> simulate_alone(const Scene& scene) {
  Simulation simulation(scene);
  std::vector<Stats> stats;
  for (int number = 0; number < std::ssize(scene.texts); ++number) {
    simulation.core().forget();
    simulation.submit(number, simulation.clock().now(), 0);
    while (!simulation.core().idle()) simulation.step();
    stats.push_back(simulation.requests().back().result.stats);
  }
  simulation.require_success();
  return stats;
}

Load simulate_clients(const Scene& scene, int clients) {
  const int texts = std::min(static_cast<int>(scene.texts.size()), kMostTexts);
  const int requests = ceil_div(kRequestsEach * clients, texts) * texts;
  Simulation simulation(scene);
  while (simulation.submitted() < requests || !simulation.core().idle()) {
    for (int idle = clients - simulation.running(); idle > 0 && simulation.submitted() < requests; --idle) {
      simulation.submit_next(simulation.clock().now());
    }
    simulation.step();
  }
  simulation.require_success();

  Load load{.clients = clients};
  int tokens = 0;
  for (const Ending& request : simulation.requests()) {
    tokens += request.tokens;
    load.first_token_seconds += request.result.stats.first_token_seconds / requests;
    load.token_seconds += request.result.stats.decode_seconds;
  }
  load.token_seconds /= std::max(1, tokens - requests);
  load.tokens_per_second = tokens / simulation.clock().now();
  return load;
}

double simulate_arrivals(const Scene& scene, double rate) {
  // Exponential gaps, the same at every rate, stretched so that their mean is exact.
  std::vector<double> times(kArrivals);
  for (int i = 0; i < kArrivals; ++i) times[i] = (i == 0 ? 0 : times[i - 1]) - std::log(to_uniform(mix(3, i)));
  const double stretch = kArrivals / rate / times.back();
  for (double& time : times) time *= stretch;

  Simulation simulation(scene);
  FakeClock& clock = simulation.clock();
  while (simulation.submitted() < kArrivals || !simulation.core().idle()) {
    if (simulation.core().idle()) {
      clock.advance(std::max(0.0, times[simulation.submitted()] - clock.now()));
      simulation.submit_next(times[simulation.submitted()]);
    }
    while (simulation.submitted() < kArrivals && times[simulation.submitted()] <= clock.now()) {
      simulation.submit_next(times[simulation.submitted()]);
    }
    simulation.step();
  }
  simulation.require_success();

  std::vector<double> latencies;
  for (const Ending& request : simulation.requests()) {
    latencies.push_back(request.result.stats.first_token_seconds + request.result.stats.decode_seconds);
  }
  std::sort(latencies.begin(), latencies.end());
  return latencies[kArrivals * 95 / 100 - 1];
}

}  // namespace brinco::plan
