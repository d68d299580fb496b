// Choosing a token from a row of logits, under both acceptance rules.
//
// A sampled token is the argmax of the processed logits plus Gumbel noise keyed by (seed, position, token). Nothing is
// drawn in sequence, so it does not matter how many rows a pass had, and a drafter can apply the very same noise.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "base/top_k.h"
#include "sample/constraint.h"

namespace brinco {

// Sampling of the public API, with every default filled in.
struct SamplerSettings {
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<Token, float> logit_bias;
  std::uint64_t seed = 0;

  // Throws InvalidArgument.
  void validate(int vocab) const;
};

struct TokenChance {
  Token token;
  double chance;
};

class Sampler {
 public:
  // Room to work in, shared by all samplers on a thread.
  struct Scratch {
    explicit Scratch(int vocab) : logits(vocab), candidates(vocab) {}
    std::vector<float> logits;
    std::vector<Candidate> candidates;
  };

  // The sampler as it would be after `path`. It borrows both, and works on a drafter's list of candidates.
  class Fork {
   public:
    Fork(const Sampler& base, std::span<const Token> path) : base_(base), path_(path) {}

    // Applies bias, penalties, the constraint and truncation. Returns the survivors.
    std::span<Candidate> process(std::span<Candidate> candidates) const;

    // Adds the noise that pick() will add at this position, in units of logits. Returns the `count` best, ranked.
    std::span<Candidate> perturb(std::span<Candidate> survivors, int count) const;

    // For the rejection rule: draws from the survivors with noise of its own, and sets `q` to their distribution.
    Token draw(std::span<const Candidate> survivors, std::vector<TokenChance>& q) const;

   private:
    int position() const { return base_.position_ + static_cast<int>(path_.size()); }
    const Sampler& base_;
    std::span<const Token> path_;
  };

  // It borrows the constraint, and advances it.
  Sampler(SamplerSettings settings, std::span<const Token> prompt, int vocab, Constraint* constraint = nullptr);

  const SamplerSettings& settings() const { return settings_; }
  bool greedy() const { return settings_.temperature == 0; }
  Constraint* constraint() const { return constraint_; }

  // Pure. Throws if the logits have no finite maximum, or the constraint leaves no token.
  Token pick(std::span<const float> logits, Scratch& scratch) const;

  // The rejection rule: keeps `guess` with chance min(1, p/q), or else draws from max(0, p - q). `q` is the
  // distribution that the guess came from; empty means that it was certain. Pure.
  Token resolve(std::span<const float> logits, Token guess, std::span<const TokenChance> q, Scratch& scratch) const;

  // The only mutation.
  void advance(Token token);

 private:
  enum class Purpose : std::uint64_t { kPick, kDraft, kAccept, kResidual };

  std::uint64_t key(Purpose purpose, int position) const;
  bool penalises() const { return !in_reply_.empty(); }
  float penalise(Token token, float logit, int more_uses) const;
  std::span<const float> adjust(std::span<const float> logits, Scratch& scratch) const;
  std::span<const float> constrain(std::span<const float> logits, Scratch& scratch) const;
  std::span<Candidate> survivors(std::span<const float> logits, Scratch& scratch) const;
  std::span<Candidate> truncate(std::span<Candidate> candidates, float highest) const;
  float weight(float logit, float highest) const;
  Token gumbel_argmax(std::span<const Candidate> candidates, std::uint64_t key) const;

  SamplerSettings settings_;
  Constraint* constraint_;
  int position_;
  std::vector<int> in_reply_;  // uses of each token; empty without penalties
  std::vector<bool> seen_;     // in the prompt or the reply
  std::vector<Token> seen_list_;
};

}  // namespace brinco
