// The controller's accounts, which bound what it can lose by trying things that do not pay.
#pragma once

#include <algorithm>

namespace brinco {

// Costs that may be what stops speculation are measured again after this many rounds. With the probes that follow, that
// keeps recovery within 64 tokens.
inline constexpr int kShortRetest = 24;

// What one request may lose on draft models and on probes of the target's costs. Amounts are in plain tokens: the time
// of one token of plain decoding when they were booked. So a slow spell of the machine leaves no debt behind.
struct LossBudget {
  // The promise is 3%. The rest is for errors in the costs and for the round in progress.
  static constexpr double kShare = 0.021;

  double prefill_seconds = 0;  // the request's share of the target's passes before its first token
  double tokens = 0;           // decoded so far
  double draft_loss = 0;       // what draft models have cost, less what they have saved
  double probe_loss = 0;
  double round_seconds = 0;  // what draft models have taken in this round; it is booked when the round ends

  // `tokens_to_come` are counted on in advance.
  double total(double token_seconds, int tokens_to_come) const {
    return kShare * (prefill_seconds / token_seconds + tokens + tokens_to_come);
  }
  double left_for_drafts(double total) const { return total - probe_loss - draft_loss; }

  void forfeit_above(double limit, double total) { draft_loss += std::max(0.0, left_for_drafts(total) - limit); }

  // What drafts have saved is not spent on probes.
  double left_for_probes(double total) const { return total - probe_loss - std::max(0.0, draft_loss); }
};

// What ended requests left of their budgets, or overdrew them by, in plain tokens. It lets a run of short requests pay
// for a trial that none could alone, and keeps a draft model with a good record from being dropped after a few misses.
class Reserve {
 public:
  static constexpr double kLimit = 4;  // about three trials of a draft model that is a third of the target's size

  double tokens() const { return tokens_; }

  // The `requests` that run together share a debt, so it may be that many times the limit.
  void settle(double left, int requests) {
    const double lowest = std::min(tokens_, -kLimit * std::max(1, requests));
    tokens_ = std::clamp(tokens_ + left, lowest, kLimit);
  }

 private:
  double tokens_ = 0;
};

// The account of a drafter whose cost is not known, in seconds and over all requests. It is asked while in credit.
class CallCredit {
 public:
  bool positive() const { return seconds_ >= 0; }

  // The very first call may set things up, and says nothing of the later ones.
  void charge(double seconds) {
    if (called_) seconds_ -= seconds;
    called_ = true;
  }

  // After a round that plain decoding would have taken `plain_seconds` for.
  void earn(double plain_seconds, double saved_seconds) {
    seconds_ = std::min(kMaxSeconds, seconds_ + kShare * plain_seconds + saved_seconds);
  }

 private:
  static constexpr double kShare = 0.015;     // earned whatever happens, so a drafter that sits out is tried again
  static constexpr double kMaxSeconds = 0.5;  // bounds the loss when a good drafter turns bad
  static constexpr double kFirstSeconds = 0.05;

  double seconds_ = kFirstSeconds;
  bool called_ = false;
};

}  // namespace brinco
