#pragma once

#include <string_view>

#include "brinco/token.h"

namespace brinco {

// All that the core knows of a tokenizer. Immutable, so thread-safe.
class Vocabulary {
 public:
  virtual ~Vocabulary() = default;

  // One more than the highest id. A model's embedding may be padded beyond it.
  virtual int size() const = 0;

  // What the token adds to a reply, possibly part of a character. Empty for special tokens and ids without a token.
  virtual std::string_view bytes(Token token) const = 0;

  // The token as the tokenizer's file spells it, special ones included. Empty for ids without a token.
  virtual std::string_view piece(Token token) const = 0;
};

}  // namespace brinco
