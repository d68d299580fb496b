// The real engine, scheduler, controller and lookup at work on stand-ins and a fake clock. Each call starts as a new
// process would, and calls may run on several threads.
#pragma once

#include <vector>

#include "brinco/request.h"
#include "plan/pass_costs.h"
#include "simulate/simulation.h"

namespace brinco::plan {

using namespace sim;

// One request at a time, each with no cached prefix and no remembered reply, as `brinco bench` runs them.
std::vector<Stats> simulate_alone(const Scenario& scene);

// In these two a request may share prefixes and replies with other texts, but never with a repeat of its own.
// Load::speedup is left at 1.
Load simulate_clients(const Scenario& scene, int clients);

// The seconds within which 95% of requests end, when `rate` a second arrive at random.
double simulate_arrivals(const Scenario& scene, double rate);

}  // namespace brinco::plan
