#pragma once

#include <string_view>

#include "brinco/token.h"

namespace brinco {

// The part of a tokenizer that the core uses. It is immutable, and therefore thread-safe.
class Vocabulary {
 public:
  virtual ~Vocabulary() = default;

  // One more than the highest id. A model's embedding may be padded beyond it.
  virtual int size() const = 0;

  // The bytes that the token adds to a reply, which may be part of a character. Empty for special tokens and unused
  // ids.
  virtual std::string_view bytes(Token token) const = 0;

  // The token as the tokenizer's file spells it, also for special tokens. Empty for unused ids.
  virtual std::string_view piece(Token token) const = 0;
};

}  // namespace brinco
