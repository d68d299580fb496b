// Constrained decoding: a rule, such as a JSON schema, that limits which tokens may come next in a reply.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "brinco/token.h"

namespace brinco {

// One bit for each token id of a model.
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

// The state of the rule for one reply. Results depend only on the reply so far and on the path given to seek(), never
// on earlier queries.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Adds a legal token to the reply.
  virtual void advance(Token token) = 0;

  // Whether the reply is complete, so that nothing may follow it.
  virtual bool ended() = 0;

  // Whether the last token only ended the reply. Like EOS, such a token adds no text.
  virtual bool dropped_last_token() const { return false; }

  // Makes allows(), mask() and forced() refer to the reply followed by `path`, and returns whether that sequence is
  // legal. If it is not, they allow no token. The path may hold any ids, even invalid ones.
  virtual bool seek(std::span<const Token> path) = 0;

  virtual bool allows(Token token) = 0;

  // The set of tokens that allows() accepts. Valid until the next call.
  virtual const TokenMask& mask() = 0;

  // The most likely tokenization of the text that must come next. The model may tokenize that text differently, so this
  // is only a guess. Valid until the next call.
  virtual std::span<const Token> forced() = 0;
};

// Each call returns a new constraint, positioned at the start of a reply.
using ConstraintMaker = std::function<std::unique_ptr<Constraint>()>;

}  // namespace brinco
