// Drafters of your own, for EngineOptions::drafters. This header needs C++20.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "brinco/token.h"

namespace brinco {

// The current state of one request. `tokens` is valid only during the call.
struct DraftRequest {
  std::uint64_t id = 0;           // unique among the requests of one engine
  std::uint64_t tenant = 0;       // equal for equal cache salts; state kept from a request may serve only its tenant
  std::span<const Token> tokens;  // the prompt, and the reply so far; from call to call it only grows
  int prompt_size = 0;
  int max_depth = 0;  // tokens of a branch beyond this many are ignored
};

// Tokens that may follow DraftRequest::tokens.
struct Branch {
  std::vector<Token> tokens;
  std::vector<float> confidence{};  // optional: each token's probability given those before it; may be rough
};

// Guesses what the target will write. It cannot change that: a wrong guess is dropped, a branch ends before an id that
// the model lacks, and a drafter that throws is not asked about that request again.
//
// Every call comes from the engine's thread, and all requests wait for it. So it must not wait for a stream, call
// Engine::forget or destroy the engine.
class CustomDrafter {
 public:
  virtual ~CustomDrafter() = default;

  // For Speculation::drafters. Read once, by Engine::load.
  virtual std::string name() const = 0;

  // One chain, several branches with the likeliest first, or none. The first 63 distinct guesses count. Called at most
  // once a round, and less often if it takes more time than it saves.
  virtual std::vector<Branch> guess(const DraftRequest& request) = 0;

  // Called once when a request that guess() has seen ends, for any reason. `request` holds all its tokens.
  virtual void release(const DraftRequest& /*request*/) {}

  // From Engine::forget: drop what is remembered of ended requests.
  virtual void forget() {}
};

}  // namespace brinco
