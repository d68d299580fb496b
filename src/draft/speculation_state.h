#pragma once

#include <string>

#include "draft/drafter.h"
#include "draft/loss_budget.h"

namespace brinco {

// All that speculation keeps of one request. Drafters see only `request` and `draft`.
struct SpeculationState {
  SpeculationState() = default;
  SpeculationState(const SpeculationState&) = delete;
  SpeculationState& operator=(const SpeculationState&) = delete;

  // The slots after its last token that a fixed chain must be sure of.
  int fixed_slots() const {
    if (request.chain == 0) return 0;
    const bool reserves_block = request.rejection && request.has_room_for(block_slots);
    return std::max(draft.max_depth, reserves_block ? block_slots - 1 : 0);
  }

  // The engine keeps `request` and draft.max_depth up to date, and Speculator::admit sets the rest.
  RequestView request;
  Draft draft{request};
  bool speculates = false;  // whether it was admitted with any drafter
  bool has_draft_model = false;
  int block_slots = 0;  // as in StepShape, of the drafter that makes its fixed chain
  DrafterSet drafters;  // those that it may use; one that throws is taken out
  LossBudget budget;    // the controller's

  // Set for each round.
  int draft_context = 0;  // the tokens that the draft model at work sees
  int padding_rows = 0;   // rows to add to the pass after the guesses, so that a longer pass gets timed
  bool waiting = false;   // its drafter had no room, and under the rejection rule it may not go on without

  // For the result.
  int prompt_tokens_read = 0;
  int rounds_with_draft_model = 0;
  int rounds_without_cache_room = 0;
  std::string fallback;
};

}  // namespace brinco
