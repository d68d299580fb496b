#include "plan/simulator.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "base/hash.h"

namespace brinco::plan {
namespace {

// Each client sends at least this many requests. More texts than kMostTexts add time and tell little more.
constexpr int kRequestsEach = 2;
constexpr int kMostTexts = 96;

constexpr int kArrivals = 200;

// The texts in a random order, again and again. Each round has its own tenant, and so has never seen them.
void submit_next(Simulation& simulation, double time) {
  const int texts = simulation.script().size();
  const int round = simulation.submitted() / texts;
  std::vector<int> order(texts);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return mix(round, a) < mix(round, b); });
  simulation.submit(order[simulation.submitted() % texts], time, mix(0, round));
}

}  // namespace

std::vector<Stats> simulate_alone(const Scenario& scene) {
  Simulation simulation(scene);
  std::vector<Stats> stats;
  for (int number = 0; number < std::ssize(scene.texts); ++number) {
    simulation.core().forget();
    simulation.submit(number, simulation.clock().now(), 0);
    while (!simulation.core().idle()) simulation.step();
    stats.push_back(simulation.requests().back().result.stats);
  }
  return stats;
}

Load simulate_clients(const Scenario& scene, int clients) {
  const int texts = std::min(static_cast<int>(scene.texts.size()), kMostTexts);
  const int requests = ceil_div(kRequestsEach * clients, texts) * texts;
  Simulation simulation(scene);
  while (simulation.submitted() < requests || !simulation.core().idle()) {
    for (int idle = clients - simulation.running(); idle > 0 && simulation.submitted() < requests; --idle) {
      submit_next(simulation, simulation.clock().now());
    }
    simulation.step();
  }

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

double simulate_arrivals(const Scenario& scene, double rate) {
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
      submit_next(simulation, times[simulation.submitted()]);
    }
    while (simulation.submitted() < kArrivals && times[simulation.submitted()] <= clock.now()) {
      submit_next(simulation, times[simulation.submitted()]);
    }
    simulation.step();
  }

  std::vector<double> latencies;
  for (const Ending& request : simulation.requests()) {
    latencies.push_back(request.result.stats.first_token_seconds + request.result.stats.decode_seconds);
  }
  std::sort(latencies.begin(), latencies.end());
  return latencies[kArrivals * 95 / 100 - 1];
}

}  // namespace brinco::plan
