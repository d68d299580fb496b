// Evidence from real runs. The target is loaded once, and beside it one other model at a time.
#pragma once

#include <memory>

#include "api/runtime.h"
#include "plan/catalogue.h"
#include "plan/evidence.h"
#include "plan/planner.h"
#include "plan/stopwatch.h"

namespace brinco::plan {

// Each part of the work gets a share of the time that answering the prompts plainly, one by one, would take. A
// benchmark of one candidate takes about one and a half times that.
class Survey {
 public:
  // Loads the target. Facts, reasons and notes go into `plan`. Both must outlive this.
  Survey(const Options& options, Plan& plan);

  // Leaves the target's costs in the cost cache, so that the next run's controller starts as the simulated one did.
  ~Survey();

  Evidence gather();

  // A short real run with `draft`, which is one of the evidence's or null, beside a simulation of the same run.
  Confirmation confirm(const Evidence& evidence, const Contender* draft, const std::string& label);

 private:
  struct Guest;

  void write_texts(Evidence& evidence);
  void time_target();
  std::vector<DraftName> find_drafts();
  int open(const std::string& location);
  void try_draft(const DraftName& draft, double share, Evidence& evidence);
  void try_copies(bool self_named, Evidence& evidence);
  Contender measure(const std::string& name, int source, const std::string& quant, double share,
                    const Evidence& evidence);
  void score(Guest& guest, const Evidence& evidence, double share, Contender& contender);
  void time_guest(Guest& guest, const Evidence& evidence, Contender& contender);
  std::unique_ptr<Guest> load(const Contender& contender);
  Stopwatch stopwatch(Runner& runner, const Description& model);
  double budget(double share) const;
  std::string self_quant() const;
  void report(const std::string& stage, int done = 0, int total = 0) const;

  const Options& options_;
  Plan& plan_;
  SteadyClock clock_;
  std::unique_ptr<Runtime> runtime_;
  std::vector<Job> jobs_;
  std::vector<Pairing> pairings_;  // by Contender::source
  int depth_ = 0;
  int longest_ = 0;
  double plain_seconds_ = 0;
  std::optional<Stopwatch> target_watch_;
  std::optional<CostModel> target_belief_;
  int target_rounds_ = 0;
  double target_seconds_ = 0;
};

}  // namespace brinco::plan
