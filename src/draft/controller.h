#pragma once

#include <optional>
#include <span>
#include <vector>

#include "draft/calibrator.h"
#include "draft/cost_model.h"
#include "draft/drafter.h"

namespace brinco {

// Decides who drafts, how far, and which guesses get a row. It runs nothing and reads no clock: times are told to it.
//
// One rule serves throughout. A second is worth as many tokens as decoding has lately made in one, and anything that
// takes time is done only if it is expected to add more tokens than that. Maximising this each round maximises tokens a
// second overall. A budget on top bounds what a drafter that proves useless can cost a request.
class Controller {
 public:
  explicit Controller(const CostModel& target);

  // Drafters are numbered in the order added. One without costs is taken to be free. A `copy` of the target is trusted
  // from the start.
  void add_drafter(const std::optional<CostModel>& costs, bool copy = false);
  bool costly(int drafter) const { return drafters_[drafter].has_value(); }

  const CostModel& target_costs() const { return target_; }
  const CostModel& drafter_costs(int drafter) const { return *drafters_[drafter]; }

  // `base` is the pass without any of these drafts' guesses, and may grow by `spare_rows`. `queue` tells that some
  // request is waiting for rows.
  void start_round(std::span<Draft* const> drafts, const PassLoad& base, int spare_rows, bool queue);

  void score(Draft& draft) const { calibrator_.score(draft.tree); }

  // The window for Drafter::read, or nothing if the drafter should sit this round out.
  std::optional<int> choose_window(const Draft& draft, int drafter, Drafter::Backlog backlog) const;

  // Sets the frontiers of `eligible` for one more step of a costly drafter, which must first take in `unread` rows.
  // Returns false if no step is worth its time.
  bool choose_frontier(std::span<Draft* const> eligible, int drafter, int unread);

  // Marks the nodes that are worth a row as kept.
  void choose_guesses();

  void learn_reading(Draft& draft, int drafter, int tokens, double seconds);
  void learn_step(std::span<Draft* const> asked, int drafter, const PassLoad& load, double seconds);
  void learn_pass(const PassLoad& load, double seconds) { target_.observe(load, seconds); }

  // For each draft of the round, then end_round().
  void learn_outcome(Draft& draft, std::span<const Token> emitted);
  void end_round();

 private:
  struct Place {
    float chance;
    Draft* draft;
    int node;
  };
  struct Choice {
    int rows = 0;
    double gain = 0;  // expected tokens, less the worth of the rows' time
  };

  void rank_guesses();
  Choice best_choice() const;
  void imagine(float chance);
  double token_seconds() const { return plain_seconds_ / static_cast<double>(drafts_.size()); }
  double saving_per_token(int drafter, double step_seconds) const;
  double allowance(const Draft& draft, int drafter) const;
  bool free_vote(const TokenTree::Node& node) const;

  CostModel target_;
  std::vector<std::optional<CostModel>> drafters_;
  Calibrator calibrator_;
  // Running sums over recent rounds. Their ratio is the speed-up over plain decoding.
  double recent_plain_ = 1;
  double recent_spent_ = 1;

  // This round.
  std::vector<Draft*> drafts_;
  double plain_seconds_ = 0;         // a pass with no guesses
  double tokens_per_second_ = 0;     // what time is worth
  std::vector<double> row_seconds_;  // what 0, 1, 2... guesses add to the pass
  double spent_seconds_ = 0;
  double guess_seconds_ = 0;  // the average kept guess's
  int emitted_ = 0;
  std::vector<Place> guesses_;  // likeliest first
  std::vector<float> chances_;  // theirs, with imagined ones among them
  std::vector<Place> open_;
};

}  // namespace brinco
