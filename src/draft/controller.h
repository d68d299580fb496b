#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cost/cost_tracker.h"
#include "draft/calibrator.h"
#include "draft/row_chooser.h"

namespace brinco {

// Decides who drafts, how far, and which guesses get a row. It runs nothing and reads no clock: times are told to it.
//
// It prices time at the recent decoding rate, in tokens a second, and does a thing only if that is expected to add more
// tokens than its time is worth. Doing so in every round maximises the rate.
//
// Its choices decide what it measures, so it also explores: it times passes that are a little longer or shorter than it
// would choose, and tries a draft model again that it has stopped using. Each request's LossBudget bounds the cost.
class Controller {
 public:
  explicit Controller(const CostModel& target);

  // Drafters are numbered in the order added. `costs` are needed for DrafterCost::kModel alone. A `copy` of the target
  // is trusted from the start.
  void add_drafter(DrafterCost cost, const std::optional<CostModel>& costs, bool copy);

  const CostModel& target_costs() const { return target_.costs(); }
  const CostModel& drafter_costs(int drafter) const { return drafters_[drafter].tracker->costs(); }

  // `base` is the pass without any of these requests' guesses, and may grow by `spare_rows`. `queue` tells that some
  // request is waiting for rows.
  void start_round(std::span<SpeculationState* const> states, const PassLoad& base, int spare_rows, bool queue);

  void score(Draft& draft) const { calibrator_.score(draft.tree); }

  // For a drafter that runs no model.
  bool may_ask(int drafter) const { return drafters_[drafter].credit.positive(); }

  // What a draft model is to see of a request.
  struct Window {
    int window;  // for Drafter::read
    Drafter::View view;
  };

  // Nothing if the draft model should sit this round out.
  std::optional<Window> choose_window(const SpeculationState& state, int drafter, Drafter::Backlog backlog);

  // Sets the frontiers of `eligible` for one more step of a draft model, which must first take in `unread` rows.
  // Returns false if no step is worth its time.
  bool choose_frontier(std::span<SpeculationState* const> eligible, int drafter, int unread);

  // Marks the nodes that get a row as kept, and sets the padding rows.
  void choose_guesses();

  void learn_call(int drafter, double seconds);
  void learn_reading(SpeculationState& state, int drafter, const Drafter::ReadResult& read, double seconds);
  void learn_step(std::span<SpeculationState* const> asked, int drafter, const PassLoad& load, double seconds);
  void learn_pass(const PassLoad& load, double seconds);

  // For each request of the round, then end_round().
  void learn_outcome(SpeculationState& state, std::span<const Token> emitted);
  void end_round();

  void end_request(const SpeculationState& state);

 private:
  struct DrafterRecord {
    DrafterCost cost;
    CallCredit credit;
    // The rest is for a draft model.
    std::optional<CostTracker> tracker;
    bool retest = false;      // its costs may be too high, so what is not measured gets the benefit of the doubt
    int idle_rounds = 0;  // since its last step
  };

  void set_prices();
  double token_seconds() const { return plain_seconds_ / static_cast<double>(states_.size()); }
  double speedup() const { return recent_plain_ / recent_spent_; }
  double total_budget(const SpeculationState& state) const;
  double step_seconds(int drafter, const PassLoad& load) const;
  double saving_per_token(int drafter, int context) const;
  int count_worth_a_chain(int drafter, PassLoad load);
  int probe_rows(int best_rows) const;
  int count_worth_a_step(int drafter, PassLoad load, int requests);
  bool chain_beats_guesses_at_hand(int drafter, int context);
  void credit_savings(SpeculationState& state, std::span<const Token> emitted);
  bool has_vote_without_model(const TokenTree::Node& node) const;
  bool all_models_refuted() const;
  void retest_stale_costs();

  CostTracker target_;
  std::vector<DrafterRecord> drafters_;
  Calibrator calibrator_;
  Reserve reserve_;
  // Running sums over recent rounds, in plain passes. Their ratio is the speed-up over plain decoding.
  double recent_plain_ = 1;
  double recent_spent_ = 1;
  int rounds_since_retest_ = 0;
  int retest_interval_;
  double probe_credit_;  // in plain passes, over all requests
  int probe_reach_ = 1;  // in points of the curve; it grows while probes find cheaper passes than believed

  // This round.
  std::vector<SpeculationState*> states_;
  RowChooser rows_;
  PassLoad base_;
  PassLoad plain_;  // these requests alone, with no guesses
  bool queue_ = false;
  bool retest_waits_ = false;  // for the budget, which probes must then leave alone
  bool first_step_ = false;  // no draft model has run yet
  double plain_seconds_ = 0;
  double tokens_per_second_ = 0;  // the price of time
  double draft_seconds_ = 0;
  double row_passes_ = 0;  // what the chosen rows add, in plain passes
  double guess_tokens_ = 0;       // what the average kept guess costs, in plain tokens
  int emitted_ = 0;
  int best_rows_ = 0;
  int chosen_rows_ = 0;                  // differs from best_rows_ in a probe
  std::vector<RowChooser::Guess> open_;  // nodes that the draft model has not been asked about
};

}  // namespace brinco
