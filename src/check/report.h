// What a check found.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "brinco/token.h"

namespace brinco::check {

// Where a run first differs from the baseline, which is the reply under plain decoding.
struct Difference {
  std::string prompt;  // its name
  bool sampled = false;
  int position = 0;  // in the reply, from 0

  // The number of logits that differ there, and the values for the lowest such token id.
  int logits = 0;
  Token token = 0;
  float expected = 0;
  float actual = 0;

  // The tokens that were sampled, or kNoToken if the reply had ended.
  Token expected_pick = 0;
  Token actual_pick = 0;

  static constexpr Token kNoToken = -1;
};

// In a test of the rejection rule, the token whose observed frequency is least likely under the target's distribution.
struct Frequency {
  int position = 0;  // in the first prompt's reply
  Token token = 0;
  double expected = 0;
  double observed = 0;
  double p_value = 1;  // an upper bound, for the worst of all tokens
};

enum class Outcome {
  kSame,
  kDifferent,
  kError,      // it could not run to its end
  kNoGuesses,  // the run should have speculated, but the target verified no guess
  kSkipped,
};

struct Run {
  std::string name;
  Outcome outcome = Outcome::kSame;
  int tokens = 0;  // rows of logits compared, or draws counted
  int drafted = 0;
  int accepted = 0;
  std::string note;  // why it was skipped or failed, or why speculation was limited
  std::optional<Difference> difference;
  std::optional<Frequency> frequency;
};

enum class Verdict {
  kPassed,
  kFailed,      // a run differed, or ended in an error
  kIncomplete,  // nothing differed, but a speculative run checked no guess
};

// An upper bound on the fraction of seeds for which a correct rejection rule fails a check.
inline constexpr double kFalseAlarmRate = 1e-6;

struct Report {
  std::string backend;  // the backend that produced the baseline
  int replies = 0;
  int tokens = 0;                   // in all baseline replies
  std::uint64_t prompt_digest = 0;  // of the prompts' tokens
  std::uint64_t digest = 0;         // of those, and of every logit and token of the plain replies
  std::vector<Run> runs;
  Verdict verdict = Verdict::kIncomplete;
};

}  // namespace brinco::check
