#pragma once

#include <memory>
#include <utility>

#include "sample/constraint.h"

namespace brinco {

// Wraps a constraint whose reply may go on after it is whole, such as one or more tool calls. Wherever the reply is
// whole, any token that the constraint would forbid is allowed, and ends the reply.
//
// After a call, a model often wants to write prose. If that is masked, the next call is far likelier than EOS among the
// tokens that are left, and the model repeats its call until the length limit.
class OpenEnding final : public Constraint {
 public:
  // `inner` allows `eos` exactly where the reply is whole. `width` is that of its masks.
  OpenEnding(std::unique_ptr<Constraint> inner, Token eos, int width)
      : inner_(std::move(inner)), eos_(eos), width_(width), all_(width), none_(width) {
    for (Token token = 0; token < width; ++token) all_.set(token, true);
  }

  void advance(Token token) override {
    inner_->seek({});
    ended_ = closed_ = !inner_->allows(token);
    if (!ended_) inner_->advance(token);
  }

  bool ended() override { return ended_ || inner_->ended(); }

  bool dropped_last_token() const override { return ended_; }

  bool seek(std::span<const Token> path) override {
    closed_ = ended_ || !inner_->seek(path);
    if (!closed_) return true;
    if (ended_ || path.empty()) return ended_ && path.empty();
    return exists(path.back()) && inner_->seek(path.first(path.size() - 1)) && whole();
  }

  bool allows(Token token) override { return !closed_ && (inner_->allows(token) || (exists(token) && whole())); }

  const TokenMask& mask() override {
    if (closed_) return none_;
    return whole() ? all_ : inner_->mask();
  }

  std::span<const Token> forced() override { return closed_ || whole() ? std::span<const Token>() : inner_->forced(); }

 private:
  bool exists(Token token) const { return token >= 0 && token < width_; }
  bool whole() { return inner_->allows(eos_); }

  std::unique_ptr<Constraint> inner_;
  Token eos_;
  int width_;
  TokenMask all_;
  TokenMask none_;
  bool ended_ = false;
  bool closed_ = false;  // no token may follow the path of the last seek()
};

}  // namespace brinco
