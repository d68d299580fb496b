// Compares replies with their baselines, and sums up the results as one Run of the report.
#pragma once

#include <optional>
#include <string>

#include "check/report.h"
#include "check/transcript.h"

namespace brinco::check {

// One prompt with its settings, and its reply under plain decoding.
struct Case {
  std::string name;
  bool sampled = false;
  Job job;  // has a tenant of its own, so only this case's earlier runs can give it a prefix cache hit
  Transcript baseline;
};

struct Tally {
  Run run;
  bool speculates = false;
  int cached_tokens = 0;
  int max_batch_size = 0;
  std::optional<std::string> error;

  // Compares `actual` with the first `length` tokens of the case's baseline. Only the first difference is kept.
  void add(const Case& one, const Transcript& actual, int length);
  Run finish() const;
};

}  // namespace brinco::check
