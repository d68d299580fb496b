#pragma once

#include <span>

#include "cost/cost_model.h"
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

  int trunk = 0;           // granted rows, with pages reserved
  int reused = 0;          // tokens taken from the prefix cache just now
  bool preempted = false;  // it gave up its pages just now

  int unread() const { return static_cast<int>(tokens.size()) - kv->size(); }
  bool decoding() const { return replying && unread() == 1; }
};

struct PassLimits {
  int rows = 0;     // in all
  int reading = 0;  // of those, for prompts
  int chunk = 0;    // of those, for one request
};

// Rows for prompts that make a pass at most a few times as long as the replies in it would alone.
int reading_rows(std::span<const Demand> demands, const CostModel& costs, int max_rows);

// Plans one pass for demands in order of arrival, and returns the rows left over.
//
// Decoding comes before reading. Requests start in order, once their tokens fit; but while a long prompt is read, much
// shorter ones may share its rows. When pages run out the youngest gives up its own, and reads its tokens again later;
// so the oldest always moves.
int plan_pass(std::span<Demand> demands, KvCache& cache, const PassLimits& limits);

}  // namespace brinco
