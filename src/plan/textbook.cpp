#include "plan/textbook.h"

#include "batch/token_tree.h"

namespace brinco::plan {

// The series itself, since its closed form divides by zero for a perfect draft.
double expected_tokens(double acceptance, int guesses) {
  double tokens = 1;
  for (int i = 0; i < guesses; ++i) tokens = 1 + acceptance * tokens;
  return tokens;
}

double textbook_speedup(double acceptance, int guesses, double cost_ratio) {
  return expected_tokens(acceptance, guesses) / (guesses * cost_ratio + 1);
}

double textbook_operations(double acceptance, int guesses, double work_ratio) {
  return (guesses * work_ratio + guesses + 1) / expected_tokens(acceptance, guesses);
}

Textbook best_textbook(double acceptance, double cost_ratio, double work_ratio) {
  Textbook best{.cost_ratio = cost_ratio};
  for (int guesses = 1; guesses <= kMaxGuesses; ++guesses) {
    const double speedup = textbook_speedup(acceptance, guesses, cost_ratio);
    if (speedup > best.speedup) {
      best = {speedup, textbook_operations(acceptance, guesses, work_ratio), guesses, cost_ratio};
    }
  }
  return best;
}

}  // namespace brinco::plan
