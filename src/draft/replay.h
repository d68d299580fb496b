// Speculation over a reply that is already known. Output does not depend on the drafters, so the target need not run:
// its passes only advance a fake clock. That shows margins far below the noise of a real timing.
#pragma once

#include <memory>
#include <span>

#include "base/clock.h"
#include "draft/speculator.h"

namespace brinco {

// Lets a drafter do its real work, and charges the clock what `costs` says that it takes.
std::unique_ptr<Drafter> charge_to_clock(std::unique_ptr<Drafter> drafter, const CostModel& costs, FakeClock& clock);

struct ReplayRequest {
  std::span<const Token> tokens;  // the prompt, then the reply that `sampling` gives
  int prompt_size = 0;
  int max_tokens = 0;  // the limit that the request had; the reply may be shorter
  int vocab = 0;
  SamplerSettings sampling;
  std::uint8_t drafters = 0;  // as in Draft; 0 decodes plainly
  int chain = 0;
  std::span<const Token> opening;  // as in PromptParts; empty for the prompt
};

struct Replayed {
  double prompt_seconds = 0;
  double decode_seconds = 0;
  int rounds = 0;
  int drafted = 0;
};

// `target` is what the target's passes truly take; the speculator has its own belief. It must run on `clock`.
Replayed replay(const ReplayRequest& request, Speculator& speculator, const CostModel& target, FakeClock& clock);

}  // namespace brinco
