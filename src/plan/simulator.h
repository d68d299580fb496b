// The real engine, scheduler, controller and lookup at work on stand-ins and a fake clock. Each call starts as a new
// process would, and calls may run on several threads.
#pragma once

#include <vector>

#include "brinco/request.h"
#include "plan/pass_costs.h"
#include "plan/texts.h"

namespace brinco::plan {

struct SceneModel {
  ModelShape shape;
  PassCosts costs;
};

struct Scene {
  std::span<const Text> texts;
  SceneModel target;
  std::optional<SceneModel> draft;
  const Score* score = nullptr;  // the draft's
  bool copy = false;             // whether the draft is one of the target
  bool lookup = false;
  int cache_tokens = 0;   // 0 for as many as are needed
  bool own_time = false;  // whether the real time that the engine's own code takes is charged too
};

// One request at a time, each with no cached prefix and no remembered reply, as `brinco bench` runs them.
std::vector<Stats> simulate_alone(const Scene& scene);

// In these two a request may share prefixes and replies with other texts, but never with a repeat of its own.
// Load::speedup is left at 1.
Load simulate_clients(const Scene& scene, int clients);

// The seconds within which 95% of requests end, when `rate` a second arrive at random.
double simulate_arrivals(const Scene& scene, double rate);

}  // namespace brinco::plan
