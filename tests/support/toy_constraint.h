// A constraint for tests of the core, which cannot link the real one.
#pragma once

#include "base/hash.h"
#include "sample/constraint.h"

namespace brinco::testing {

// A hash of the reply so far decides what is legal: one token, or that one and about half of the others.
class ToyConstraint final : public Constraint {
 public:
  ToyConstraint(int vocab, std::uint64_t seed) : vocab_(vocab), reply_(seed), mask_(vocab) {}

  void advance(Token token) override { reply_ = mix(reply_, token); }
  bool ended() override { return reply_ % 53 == 0; }

  bool seek(std::span<const Token> path) override {
    here_ = reply_;
    legal_ = true;
    for (const Token token : path) {
      legal_ = allows(token);
      here_ = mix(here_, token);
    }
    return legal_;
  }

  bool allows(Token token) override {
    if (!legal_ || token < 0 || token >= vocab_) return false;
    return token == sure_token() || (!only_one() && mix(~here_, token) % 2 == 0);
  }

  const TokenMask& mask() override {
    for (Token token = 0; token < vocab_; ++token) mask_.set(token, allows(token));
    return mask_;
  }

  std::span<const Token> forced() override {
    forced_ = sure_token();
    return {&forced_, legal_ && only_one() ? 1U : 0U};
  }

 private:
  Token sure_token() const { return static_cast<Token>((here_ >> 8) % vocab_); }
  bool only_one() const { return here_ % 3 == 0; }

  int vocab_;
  std::uint64_t reply_;
  std::uint64_t here_ = 0;
  bool legal_ = true;
  TokenMask mask_;
  Token forced_ = 0;
};

}  // namespace brinco::testing
