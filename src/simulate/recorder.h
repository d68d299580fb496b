// The real work of planning: the target writes its replies once, and each draft reads them.
#pragma once

#include <functional>

#include "engine/engine_core.h"
#include "simulate/simulation.h"

namespace brinco::sim {

// Runs the jobs, many to a pass. `on_step` gets the tokens written and the jobs ended so far. Throws if a job fails.
std::vector<Result> run_jobs(EngineCore& core, std::span<const Job> jobs,
                             const std::function<void(int tokens, int ended)>& on_step);

// With each node's other children, this many nearly fill a tree.
inline constexpr int kLongestStride = 32;

struct Reading {
  int stride = kLongestStride;   // tokens asked about at once, so that they are read nearly as fast as a prompt
  int window = Drafter::kWhole;  // what it sees at the reply's start, as in Drafter::read
};

// Adds to `score` what the drafter guesses along the reply of text `number`, given the true text before each token.
// `on_step` gets how many tokens it was asked about, after each turn.
void score_text(Drafter& drafter, const ModelShape& target, std::span<const Text> texts, int number, Reading reading,
                Score& score, const std::function<void(int asked)>& on_step);

}  // namespace brinco::sim
