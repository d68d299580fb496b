// Verifies, on given models, that the output depends only on the prompt, the settings and the seed.
//
// Each prompt is first decoded plainly, as a baseline, and then again in each way that must not change the output.
// Nothing depends on timing, so a check runs the same passes each time and its failures are reproducible.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "check/report.h"
#include "check/subject.h"
#include "sample/sampler.h"

namespace brinco::check {

// A shorter reply may end before any guess is wanted.
inline constexpr int kFewestReplyTokens = 4;

struct NamedPrompt {
  std::string name;
  std::vector<Token> tokens;
};

struct Options {
  // The prompts alternate between greedy decoding and `sampling`. A single prompt is run both ways.
  std::vector<NamedPrompt> prompts;
  SamplerSettings sampling{.temperature = 0.8F, .top_k = 40, .top_p = 0.95F};
  int reply_tokens = 16;  // EOS does not end a reply
  int chain = 4;
  int draws = 20'000;                                        // in each test of the rejection rule
  std::function<void(const std::string& step)> on_progress;  // before each step
};

// Loads the weights on one platform at a time. Throws if the baseline fails. Later errors are recorded in the report.
Report run_check(const Subject& subject, const Options& options);

}  // namespace brinco::check
