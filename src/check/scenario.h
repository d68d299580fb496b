// The ways in which a check decodes its prompts again. None of them may change the output.
#pragma once

#include <string>
#include <vector>

#include "check/check.h"

namespace brinco::check {

struct Scenario {
  std::string name;

  // The drafters. If `model` is set but there is no draft model, lookup takes its place.
  bool model = false;
  bool lookup = false;
  bool tree = false;

  bool predicts = false;   // lookup gets the baseline reply, with some tokens made wrong, as its prediction
  int chain = 0;           // the length of a fixed chain, or 0 to let the controller decide
  bool rejection = false;  // use rejection sampling, and run only the greedy cases
  bool cold = false;       // bypass the prefix cache
  bool chunked = false;    // prefill in small chunks
  bool batched = false;    // let the cases share passes
  bool brief = false;      // generate only the first few tokens of each reply

  bool speculates() const { return model || lookup || tree; }
};

// The scenarios that run on the baseline platform, in the order of the report.
std::vector<Scenario> baseline_platform_scenarios(const Subject& subject, const Options& options);

}  // namespace brinco::check
