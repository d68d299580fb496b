#pragma once

#include <span>
#include <vector>

#include "cost/cost_model.h"
#include "draft/speculation_state.h"

namespace brinco {

// One round's trade between guesses and the rows of the target's pass that verify them.
//
// The gain of a choice is the tokens that its guesses are expected to add, less the tokens that its rows' time is
// worth. Nothing allocates once a round of the same number of requests has been seen.
class RowChooser {
 public:
  struct Guess {
    float chance;
    SpeculationState* state;
    int node;
  };

  RowChooser();

  // `base` is the pass without these requests' guesses, and may grow by `spare_rows`.
  void start(std::span<SpeculationState* const> states, const PassLoad& base, int spare_rows);

  // A second is worth `speedup` times the tokens that plain decoding makes in one, and at least `min_tokens`.
  void set_prices(const CostModel& costs, double speedup, double min_tokens);

  std::span<SpeculationState* const> states() const { return states_; }
  int requests() const { return static_cast<int>(states_.size()); }
  const PassLoad& base() const { return base_; }

  // A pass of these requests alone with no guesses, and one token's share of it.
  double plain_seconds() const { return plain_seconds_; }
  double token_seconds() const { return plain_seconds_ / requests(); }
  double tokens_per_second() const { return tokens_per_second_; }

  // Takes the guesses that the trees hold now, likeliest first. Chances fall along every path, so the likeliest n
  // always form trees.
  void rank();

  // Counts a guess that a drafter might make, until the next rank().
  void imagine(float chance);

  int max_rows() const { return max_rows_; }
  std::span<const Guess> guesses() const { return guesses_; }

  // What this many more rows add to the pass.
  double seconds(int rows) const { return row_seconds_[rows]; }

  // Of the likeliest guesses. Rows beyond the last guess add no tokens.
  double expected_tokens(int rows) const;
  double gain(int rows) const { return expected_tokens(rows) - tokens_per_second_ * seconds(rows); }

  // Over all counts of rows, since the curve need not be convex.
  struct Choice {
    int rows = 0;
    double gain = 0;
  };
  Choice best() const;

 private:
  std::vector<SpeculationState*> states_;
  PassLoad base_;
  PassLoad plain_;
  int max_rows_ = 0;
  double plain_seconds_ = 0;
  double tokens_per_second_ = 0;
  std::vector<double> row_seconds_;
  std::vector<Guess> guesses_;
  std::vector<float> chances_;  // those of guesses_, with the imagined ones among them
};

// Sorts guesses, or any nodes of trees, likeliest first.
inline constexpr auto kLikelierFirst = [](const RowChooser::Guess& a, const RowChooser::Guess& b) {
  return a.chance != b.chance ? a.chance > b.chance : a.node < b.node;
};

}  // namespace brinco
