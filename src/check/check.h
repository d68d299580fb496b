// Shows on given models that nothing but the prompt, the settings and the seed decides the output.
//
// Each prompt is answered plainly, and then again in every way that must not matter. Nothing is timed, so a check takes
// the same passes each time, and a difference that they cause can be had again.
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
  // Answered greedily and with `sampling` by turns. A single one is answered both ways.
  std::vector<NamedPrompt> prompts;
  SamplerSettings sampling{.temperature = 0.8F, .top_k = 40, .top_p = 0.95F};
  int reply_tokens = 16;  // EOS does not end a reply
  int chain = 4;
  int draws = 20'000;                                        // in each test of the rejection rule
  std::function<void(const std::string& step)> on_progress;  // before each step
};

// Holds the weights on one platform at a time. Throws if the plain replies cannot be had; what goes wrong after that is
// in the report.
Report run_check(const Subject& subject, const Options& options);

}  // namespace brinco::check
