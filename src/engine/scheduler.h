#pragma once

#include <span>

#include "kv/kv_cache.h"

namespace brinco {

// What one request wants of the next pass, and what it gets.
struct Demand {
  KvSequence* kv = nullptr;
  std::span<const Token> source;  // for the encoder, which reads it whole before the first row
  std::span<const Token> tokens;  // all else that is known
  int reusable = 0;               // how many of them a cached prefix may stand in for
  bool replying = false;          // then its last token gets a pass of its own, with its guesses
  int sure_guesses = 0;           // rows that must come with that token

  int trunk = 0;   // granted rows, with pages reserved
  int reused = 0;  // tokens taken from the prefix cache just now

  int unread() const { return static_cast<int>(tokens.size()) - kv->size(); }
  bool decoding() const { return replying && unread() == 1; }
};

// Plans one pass of at most `max_rows` for demands in order of arrival, and returns the rows left over.
//
// Decoding comes before reading, which takes at most `chunk` rows a request. Requests start in order, once their tokens
// fit. When pages run out the youngest gives up its own, and reads its tokens again later; so the oldest always moves.
int plan_pass(std::span<Demand> demands, KvCache& cache, int max_rows, int chunk);

}  // namespace brinco
