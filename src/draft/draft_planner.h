#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cost/cost_tracker.h"
#include "draft/calibrator.h"
#include "draft/row_chooser.h"

namespace brinco {

// The controller's decisions about one draft model: how much of a request it reads, which nodes it is asked about, and
// when it is tried again after it has been found too slow.
class DraftPlanner {
 public:
  // `drafter` is its number. All that is given by reference must outlive this.
  DraftPlanner(int drafter, const CostModel& costs, const CostModel& target_costs, const Calibrator& calibrator,
               RowChooser& rows, const StepShape& steps);

  const CostModel& costs() const { return tracker_.costs(); }

  // What a request may spend on starting or catching up, in plain tokens.
  struct Allowance {
    double tokens;
    double reserve;  // more, for the shortest tail alone
  };
  struct Window {
    int window;  // for Drafter::read
    Drafter::View view;
  };

  // Nothing if the draft model should sit this round out for this request.
  std::optional<Window> choose_window(const SpeculationState& state, Drafter::Backlog backlog, Allowance allowance);

  // Sets the frontiers of `eligible` for one more step, which must first take in `unread` rows. Returns false if no
  // step is worth its time.
  bool choose_frontier(std::span<SpeculationState* const> eligible, int unread);

  // Over plain decoding, if every request of the round drafted the best chain after this much context.
  double chain_speedup(int context) const { return 1 / (1 - saving_per_token(context) / rows_.token_seconds()); }

  // Whether a retest waits for the budget in this round. Probes of the target must then leave that alone.
  bool retest_waits() const { return retest_waits_; }

  // Both return the seconds to charge. Those follow the corrected costs, so that one stall does not use up a budget.
  double learn_reading(const Drafter::ReadResult& read, double seconds);
  double learn_step(const PassLoad& load, double seconds);

  // What slowed or freed the target has probably done the same to this model.
  void machine_changed();

  void end_round();

 private:
  struct Estimate {
    double reading;     // seconds
    double outlay;      // the same with a first step: what is lost if the draft model proves useless
    double saving;      // seconds for each token
    double net_saving;  // over the rest of the reply, less the reading
  };

  Calibrator::Standing standing() const { return calibrator_.standing(drafter_); }
  void start_retest();
  double step_seconds(const PassLoad& load) const;
  double saving_per_token(int context) const;
  std::optional<Estimate> estimate(const SpeculationState& state, Drafter::View view, int whole_size) const;
  int count_worth_a_step(PassLoad load, int requests);
  int count_worth_a_chain(PassLoad load);

  int drafter_;
  CostTracker tracker_;
  const CostModel& target_costs_;
  const Calibrator& calibrator_;
  RowChooser& rows_;
  StepShape steps_;
  bool retest_ = false;  // its costs may be far too high, so a trial gets a hopeful price
  bool retest_waits_ = false;
  bool ran_ = false;  // in this round
  int idle_rounds_ = 0;
  int steps_since_retest_ = 0;
  std::vector<RowChooser::Guess> open_;  // nodes that it has not been asked about, likeliest first
};

}  // namespace brinco
