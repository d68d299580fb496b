#include "check/tally.h"

#include <algorithm>

#include "base/fail.h"

namespace brinco::check {

void Tally::add(const Case& one, const Transcript& actual, int length) {
  const auto compared = static_cast<int>(actual.tokens.size());
  run.tokens += compared;
  run.drafted += actual.result.stats.drafted;
  run.accepted += actual.result.stats.accepted;
  cached_tokens += actual.result.stats.cached_tokens;
  if (run.note.empty()) run.note = actual.result.fallback;
  if (actual.error && !error) error = cat(one.name, ": ", *actual.error);
  if (run.difference) return;
  run.difference = first_difference(one.baseline, actual, actual.error ? std::min(length, compared) : length);
  if (!run.difference) return;
  run.difference->prompt = one.name;
  run.difference->sampled = one.sampled;
}

Run Tally::finish() const {
  Run finished = run;
  if (speculates && run.drafted == 0) finished.outcome = Outcome::kNoGuesses;
  if (error) finished.outcome = Outcome::kError;
  if (run.difference) finished.outcome = Outcome::kDifferent;
  finished.note = error.value_or(run.note);
  return finished;
}

}  // namespace brinco::check
