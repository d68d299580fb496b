// A rule on which tokens a reply may have, such as a JSON schema.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "brinco/token.h"

namespace brinco {

// A bit for each of a model's ids.
class TokenMask {
 public:
  static constexpr int kWordBits = 64;

  explicit TokenMask(int width) : words_((width + kWordBits - 1) / kWordBits) {}

  bool has(Token token) const { return (words_[token / kWordBits] >> token % kWordBits & 1) != 0; }
  void set(Token token, bool value) {
    const std::uint64_t bit = std::uint64_t{1} << token % kWordBits;
    words_[token / kWordBits] = value ? words_[token / kWordBits] | bit : words_[token / kWordBits] & ~bit;
  }
  void clear() { std::fill(words_.begin(), words_.end(), 0); }
  std::span<const std::uint64_t> words() const { return words_; }

 private:
  std::vector<std::uint64_t> words_;
};

// Follows one reply. Its answers depend on the reply and the path alone, never on what it was asked before.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Adds a legal token to the reply.
  virtual void advance(Token token) = 0;

  // Whether the reply is whole and nothing may follow it.
  virtual bool ended() = 0;

  // Makes the calls below speak of the reply followed by `path`, and returns whether that is legal. If it is not, no
  // token is. The path may hold any numbers.
  virtual bool seek(std::span<const Token> path) = 0;

  virtual bool allows(Token token) = 0;

  // Every token that allows() takes. Valid until the next call.
  virtual const TokenMask& mask() = 0;

  // The likeliest tokens for the text that must come next. It is only a guess. Valid until the next call.
  virtual std::span<const Token> forced() = 0;
};

// Each call gives a constraint at the start of a reply.
using ConstraintMaker = std::function<std::unique_ptr<Constraint>()>;

}  // namespace brinco
