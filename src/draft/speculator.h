#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "brinco/request.h"
#include "draft/controller.h"
#include "draft/drafter.h"

namespace brinco {

// Runs the drafters as the controller directs, and tells it how long they took.
//
// A round is propose(), the target's pass, observe() for each draft, then end_round().
class Speculator {
 public:
  Speculator(const CostModel& target_costs, const Clock& clock);

  // At most kMaxDrafters; the arguments are Controller::add_drafter's. A fixed chain comes from the first one allowed.
  void add(std::unique_ptr<Drafter> drafter, const std::optional<CostModel>& costs = {}, bool copy = false);

  // The drafter's number, or -1.
  int find(std::string_view name) const;
  const Drafter& drafter(int number) const { return *drafters_[number]; }
  int size() const { return static_cast<int>(drafters_.size()); }

  // The bits for Draft::drafters. Throws InvalidArgument for an unknown name. Any thread may call it.
  std::uint8_t allowed(const Speculation& speculation) const;

  Controller& controller() { return controller_; }

  // Grows each draft's tree and marks the nodes to check. `base` is the pass with no guesses but room for the fixed
  // chains; the others' guesses share `spare_rows`. `queue` is as in Controller::start_round.
  void propose(std::span<Draft* const> drafts, const PassLoad& base, int spare_rows, bool queue = false);

  void observe(Draft& draft, std::span<const Token> emitted);
  void end_round();

  void release(const Draft& draft);
  void forget();

 private:
  void propose_chains(int drafter);
  void propose_free();
  void propose_costly(int drafter);
  int prepare(int drafter);
  template <typename Call>
  void call(int drafter, std::span<Draft* const> drafts, const Call& call);
  Drafter::Backlog backlog(Draft& draft, int drafter);
  bool read(Draft& draft, int drafter, int window);
  void ask(std::span<Draft* const> drafts, int drafter);

  const Clock& clock_;
  Controller controller_;
  std::vector<std::unique_ptr<Drafter>> drafters_;
  std::vector<Draft*> chains_;
  std::vector<Draft*> automatic_;
  std::vector<Draft*> eligible_;
  std::vector<Draft*> asked_;
  std::vector<int> windows_;  // of eligible_
};

}  // namespace brinco
