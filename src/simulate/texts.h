// The target's replies, and what a draft would guess at each of their tokens.
#pragma once

#include <span>
#include <vector>

#include "sample/sampler.h"

namespace brinco::sim {

struct Text {
  std::vector<Token> tokens;  // the prompt, then a reply of at least one token
  int prompt_size = 0;
  int max_tokens = 0;  // the request's limit; a shorter reply came to a stop
  SamplerSettings sampling;

  int size() const { return static_cast<int>(tokens.size()); }
  int reply_size() const { return size() - prompt_size; }
};

// Those with something to guess, the most reply for the least prompt first.
std::vector<int> cheapest_first(std::span<const Text> texts);

// The mean context of a reply's token.
int usual_depth(std::span<const Text> texts);

struct Guess {
  Token token;
  float confidence;
};
using Guesses = std::vector<Guess>;  // the likeliest first

// By text, then by position in its reply. The first token is never guessed. A text that was not scored has none.
using Sheet = std::vector<std::vector<Guesses>>;

// The controller may let a draft start from as little as this of a prompt.
inline constexpr int kShortTail = 12;

struct Score {
  Sheet guesses;
  int tokens = 0;      // that were scored
  int hits = 0;        // of those, the draft's favourite
  Sheet tail_guesses;  // after reading only kShortTail tokens of each prompt; empty if that was not tried

  double acceptance() const { return tokens == 0 ? 0 : static_cast<double>(hits) / tokens; }
};

// Gives each text that was not scored the confidences and the luck of those that were. Text that repeats itself borrows
// from such text, since there the draft and lookup are right together.
void borrow_guesses(std::span<const Text> texts, Score& score);

// A draft whose favourite is right with this chance, and that knows how sure it may be.
Score assume_guesses(std::span<const Text> texts, double acceptance);

// Stands in for a request to a model that cannot be run.
Text invent_text(int prompt_size, int reply_size, int number);

}  // namespace brinco::sim
