#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "batch/token_tree.h"
#include "sample/sampler.h"

namespace brinco {

// One request, as drafters and the controller see it. Its address identifies it until it is released.
struct Draft {
  Draft() { frontier.reserve(TokenTree::kCapacity); }

  // Fixed for the request.
  int prompt_size = 0;
  int most_tokens = 0;  // prompt and reply together
  std::span<const Token> prediction;
  std::uint64_t tenant = 0;  // what a drafter keeps of this request may serve only the same tenant
  const Sampler* sampler = nullptr;
  int chain = 0;           // the length of a fixed chain; 0 under the controller
  bool rejection = false;  // then guesses may depend on nothing but the request

  // Set for each round.
  std::span<const Token> tokens;  // the prompt, and the reply so far
  int max_depth = 0;
  TokenTree tree;
  std::vector<int> frontier;                        // the nodes that propose() is asked about, parents first
  std::vector<std::vector<TokenChance>> proposals;  // under rejection, what the guess at each depth was drawn from
  bool waiting = false;                             // its drafter had no room, and it may not go on without

  // Kept from round to round.
  std::uint8_t drafters = 0;  // a bit for each that it may use
  double plain_seconds = 0;   // what plain decoding would have taken so far
  double lost_seconds = 0;    // what costly drafters have cost, less what they have saved
  int prompt_tokens_read = 0;
  int costly_rounds = 0;   // in which a costly drafter was asked
  int cramped_rounds = 0;  // in which a cache had no room for a drafter or its guesses
  std::string fallback;

  int size() const { return static_cast<int>(tokens.size()); }

  // A pass yields one token beyond its deepest guess, and that one must still be wanted.
  int deepest_guess() const { return std::min(chain > 0 ? chain : kMaxGuesses, most_tokens - size() - 1); }

  bool may_use(int drafter) const { return (drafters >> drafter & 1) != 0; }
};

// Guesses what follows. Drafters are untrusted: a wrong, invalid or throwing one costs only time.
class Drafter {
 public:
  // Tokens that a drafter must read before it can guess.
  struct Backlog {
    int next = 0;   // to go on from what it has read; kNothingRead at first
    int whole = 0;  // to see all the context that it can hold
  };
  static constexpr int kNothingRead = -1;

  // Values of `window` in read(), besides a number of tokens.
  static constexpr int kGoOn = 0;
  static constexpr int kWhole = std::numeric_limits<int>::max();

  virtual ~Drafter() = default;

  // As Speculation::drafters spells it.
  virtual std::string_view name() const = 0;

  // Its bit in GuessedBy::custom, if it is a user's.
  virtual unsigned custom_bit() const { return 0; }

  // Votes, as drafter number `slot`, for what follows each frontier node. It may go on below them, and revise its
  // votes. A confidence is the chance given the parent, and need not be calibrated. With draft.chain set, only its
  // favourite counts.
  virtual void propose(std::span<Draft* const> drafts, int slot) = 0;

  // Ends a round. `emitted` follows draft.tokens.
  virtual void observe(const Draft& /*draft*/, std::span<const Token> /*emitted*/) {}

  // The request has ended, and draft.tokens is all of it.
  virtual void release(const Draft& /*draft*/) {}

  // Drops what it remembers of ended requests.
  virtual void forget() {}

  // The rest is for drafters that run a model. read() comes before a round's first propose(), catches up so that it
  // sees the last `window` tokens, and returns false if there is no room.
  virtual Backlog backlog(const Draft& /*draft*/) { return {}; }
  virtual bool read(Draft& /*draft*/, int /*window*/) { return true; }
};

}  // namespace brinco
