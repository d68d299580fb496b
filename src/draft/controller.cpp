#include "draft/controller.h"

#include <algorithm>

namespace brinco {
namespace {

// The share of a request's plain time that may be lost on a drafter. The promise is 3%; the rest is for errors in the
// costs and for the round in progress.
constexpr double kRisk = 0.021;

// Unless its limit is lower, a reply is counted on for this many tokens when the risk is set, and expected to go on for
// this many more, or as many as it has, when a reading is weighed.
constexpr int kCautiousReply = 40;
constexpr int kUsualRemainder = 96;

// A proven drafter may borrow against what it will save on this many tokens, which nearly every reply has.
constexpr int kShortReply = 16;

// With less context than this a draft model is not worth starting; with more it gains little at first.
constexpr int kShortestTail = 12;
constexpr int kLongestTail = 192;

// A tail is read instead of a backlog only if that saves a fifth of it.
constexpr bool much_shorter(int tail, int backlog) { return tail * 5 / 4 <= backlog; }

// The share of the saving that reading all the context adds over its tail. Lookup covers most of what lies further
// back.
constexpr double kWholeContextGain = 0.06;

// While a drafter reads for one request the others stand still, so it may then take at most this many passes' time.
constexpr double kLongestStall = 3;

// Of the favourite's misses, about this share go to the next few candidates.
constexpr float kRunnerUp = 0.55F;

// Children that a node already has take only this much of their chance from what asking about it can add: a second
// opinion also tells which of them deserve a row.
constexpr float kExplained = 0.5F;

constexpr int kMaxFrontier = 16;  // for each draft
constexpr double kMemory = 0.94;  // of the running speed-up, for each round

constexpr auto kLikelier = [](const auto& a, const auto& b) {
  return a.chance != b.chance ? a.chance > b.chance : a.node < b.node;
};

}  // namespace

Controller::Controller(const CostModel& target) : target_(target) {
  guesses_.reserve(TokenTree::kCapacity);
  open_.reserve(TokenTree::kCapacity);
  chances_.reserve(2 * TokenTree::kCapacity);
  row_seconds_.reserve(TokenTree::kCapacity);
}

void Controller::add_drafter(const std::optional<CostModel>& costs, bool copy) {
  drafters_.push_back(costs);
  calibrator_.add_drafter(costs.has_value(), copy);
}

void Controller::start_round(std::span<Draft* const> drafts, const PassLoad& base, int spare_rows, bool queue) {
  drafts_.assign(drafts.begin(), drafts.end());
  PassLoad plain;
  for (const Draft* draft : drafts) plain.add(1, draft->size());
  plain_seconds_ = target_.seconds(plain);
  tokens_per_second_ = std::max(1.0, recent_plain_ / recent_spent_) / token_seconds();
  spent_seconds_ = plain_seconds_;
  emitted_ = 0;

  row_seconds_.clear();
  const double base_seconds = target_.seconds(base);
  // With a queue, saved passes would not have been idle ones: the time goes to rows of prompts, which are all needed.
  if (queue) tokens_per_second_ = std::max(tokens_per_second_, base.rows / base_seconds);
  PassLoad load = base;
  for (int rows = 0; rows <= std::min(spare_rows, kMaxGuesses); ++rows) {
    row_seconds_.push_back(target_.seconds(load) - base_seconds);
    ++load.rows;
    load.attended += plain.cached / plain.rows;
  }
}

// Chances fall along every path, so the likeliest n nodes always form trees.
void Controller::rank_guesses() {
  guesses_.clear();
  for (Draft* draft : drafts_) {
    for (int node = 1; node < draft->tree.size(); ++node) {
      const TokenTree::Node& guess = draft->tree[node];
      if (guess.depth <= draft->max_depth && guess.chance > 0) guesses_.push_back({guess.chance, draft, node});
    }
  }
  const auto count = std::min(std::ssize(guesses_), std::ssize(row_seconds_) - 1);
  std::partial_sort(guesses_.begin(), guesses_.begin() + count, guesses_.end(), kLikelier);
  guesses_.resize(count);
  chances_.clear();
  for (const Place& guess : guesses_) chances_.push_back(guess.chance);
}

Controller::Choice Controller::best_choice() const {
  Choice best;
  double tokens = 0;
  for (int rows = 1; rows <= std::ssize(chances_) && rows < std::ssize(row_seconds_); ++rows) {
    tokens += chances_[rows - 1];
    const double gain = tokens - tokens_per_second_ * row_seconds_[rows];
    if (gain > best.gain) best = {rows, gain};
  }
  return best;
}

void Controller::imagine(float chance) {
  chances_.insert(std::upper_bound(chances_.begin(), chances_.end(), chance, std::greater<>()), chance);
}

void Controller::choose_guesses() {
  rank_guesses();
  const int rows = best_choice().rows;
  for (int i = 0; i < rows; ++i) guesses_[i].draft->tree[guesses_[i].node].kept = true;
  spent_seconds_ += row_seconds_[rows];
  guess_seconds_ = rows == 0 ? 0 : row_seconds_[rows] / rows;
}

bool Controller::choose_frontier(std::span<Draft* const> eligible, int drafter, int unread) {
  // Until a drafter has been right, one step a round tells as much as several.
  const bool root_only = calibrator_.standing(drafter) < Calibrator::Standing::kPromising;
  open_.clear();
  for (Draft* draft : eligible) {
    draft->frontier.clear();
    for (int node = 0; node < (root_only ? 1 : draft->tree.size()); ++node) {
      const TokenTree::Node& guess = draft->tree[node];
      if (!guess.was_asked(drafter) && guess.depth < draft->max_depth && guess.chance > 0.02F) {
        open_.push_back({guess.chance, draft, node});
      }
    }
  }
  std::sort(open_.begin(), open_.end(), kLikelier);

  // Takes the open nodes in order, imagines the children that each would get, and stops where the gain peaks.
  rank_guesses();
  const double gain_now = best_choice().gain;
  PassLoad load{.rows = unread};
  double best_gain = 0;
  int best_count = 0;
  for (int i = 0; i < std::min<int>(std::ssize(open_), kMaxFrontier * std::ssize(eligible)); ++i) {
    const auto [chance, draft, node] = open_[i];
    float unexplained = chance;
    for (int child = draft->tree[node].first_child; child != TokenTree::kNone;
         child = draft->tree[child].next_sibling) {
      unexplained -= kExplained * draft->tree[child].chance;
    }
    const auto hit_rate = static_cast<float>(calibrator_.hit_rate(drafter, node));
    imagine(unexplained * hit_rate);
    imagine(unexplained * hit_rate * (1 - hit_rate) * kRunnerUp);
    ++load.rows;
    load.attended += draft->size();
    if (i < std::ssize(eligible)) load.cached += draft->size();
    const double gain = best_choice().gain - gain_now - tokens_per_second_ * drafters_[drafter]->seconds(load);
    if (gain > best_gain) best_gain = gain, best_count = i + 1;
  }
  for (const Place& place : std::span(open_).first(best_count)) {
    if (place.draft->frontier.size() < kMaxFrontier) place.draft->frontier.push_back(place.node);
  }
  return best_count > 0;
}

// By the best plain chain, which is less than a tree gains.
double Controller::saving_per_token(int drafter, double step_seconds) const {
  const auto drafts = static_cast<int>(drafts_.size());
  double least = token_seconds();
  double tokens = 1;
  double reach = 1;
  for (int length = 1; length <= 8 && length * drafts < std::ssize(row_seconds_); ++length) {
    tokens += reach *= calibrator_.hit_rate(drafter, length - 1);
    least =
        std::min(least, (plain_seconds_ + row_seconds_[length * drafts] + length * step_seconds) / (tokens * drafts));
  }
  return token_seconds() - least;
}

// The seconds that this request can still stake on the drafter.
double Controller::allowance(const Draft& draft, int drafter) const {
  const int written = draft.size() - draft.prompt_size;
  const bool refuted = calibrator_.standing(drafter) == Calibrator::Standing::kRefuted;
  const int to_come = refuted ? 0 : std::clamp(kCautiousReply - written, 0, draft.most_tokens - draft.size());
  return kRisk * (draft.plain_seconds + to_come * token_seconds()) - draft.lost_seconds;
}

std::optional<int> Controller::choose_window(const Draft& draft, int drafter, Drafter::Backlog backlog) const {
  const CostModel& costs = *drafters_[drafter];
  const Calibrator::Standing standing = calibrator_.standing(drafter);
  const int left = draft.most_tokens - draft.size();
  PassLoad step;
  for (const Draft* other : drafts_) step.add(1, other->size());
  const double step_seconds = costs.seconds(step);
  const double saving = saving_per_token(drafter, step_seconds);
  const double benefit = saving * std::min(left, std::max(kUsualRemainder, draft.size() - draft.prompt_size));
  const double credit = standing == Calibrator::Standing::kProven ? saving * std::min(left, kShortReply) : 0;
  const double budget = allowance(draft, drafter) + credit - step_seconds / step.rows;
  const auto fits = [&](int tokens, int context, double limit) {
    if (drafts_.size() > 1) limit = std::min(limit, kLongestStall * plain_seconds_);
    return (tokens <= 1 ? 0 : costs.reading_seconds(tokens, context) - costs.reading_seconds(1, context)) <= limit;
  };

  const bool started = backlog.next != Drafter::kNothingRead;
  const bool tail_would_do = backlog.next != backlog.whole && much_shorter(kLongestTail, backlog.whole);
  const double whole_benefit = tail_would_do ? kWholeContextGain * benefit : benefit;
  if (fits(backlog.whole, draft.size() - backlog.whole, std::min(budget, whole_benefit))) return Drafter::kWhole;
  // A run of bad luck must not bankrupt a drafter that has been right and is keeping up. Lost trust stops that one.
  if (started && standing >= Calibrator::Standing::kPromising && backlog.next <= kShortestTail) return Drafter::kGoOn;
  if (started && fits(backlog.next, draft.size() - backlog.next, std::min(budget, benefit))) return Drafter::kGoOn;
  // A tail is read again if the drafter proves itself, so all but the shortest get only part of the budget.
  for (int tail = kLongestTail; tail >= kShortestTail; tail /= 2) {
    const double limit = budget / (tail == kShortestTail ? 1 : 3);
    if (much_shorter(tail, started ? backlog.next : backlog.whole) && fits(tail, 0, std::min(limit, benefit)))
      return tail;
  }
  return std::nullopt;
}

void Controller::learn_reading(Draft& draft, int drafter, int tokens, double seconds) {
  draft.lost_seconds += seconds;
  if (tokens > 0) calibrator_.doubt(drafter);
  if (tokens >= 2 * kShortestTail) drafters_[drafter]->observe_reading(tokens, 0, seconds);
}

void Controller::learn_step(std::span<Draft* const> asked, int drafter, const PassLoad& load, double seconds) {
  drafters_[drafter]->observe(load, seconds);
  spent_seconds_ += seconds;
  for (Draft* draft : asked) draft->lost_seconds += seconds / static_cast<double>(asked.size());
}

bool Controller::free_vote(const TokenTree::Node& node) const {
  for (int d = 0; d < std::ssize(drafters_); ++d) {
    if (!costly(d) && node.votes[d] > 0) return true;
  }
  return false;
}

void Controller::learn_outcome(Draft& draft, std::span<const Token> emitted) {
  const TokenTree& tree = draft.tree;
  calibrator_.observe(tree, emitted);
  emitted_ += static_cast<int>(emitted.size());
  draft.plain_seconds += static_cast<double>(emitted.size()) * token_seconds();

  // Costly drafters pay for the rows that only they asked for, and earn the tokens that only they reached.
  for (int node = 1; node < tree.size(); ++node) {
    if (tree[node].kept && !free_vote(tree[node])) draft.lost_seconds += guess_seconds_;
  }
  bool earned = false;
  for (int i = 0, node = TokenTree::kRoot; i + 1 < std::ssize(emitted); ++i) {
    node = tree.child(node, emitted[i]);
    earned = earned || !free_vote(tree[node]);
    if (earned) draft.lost_seconds -= token_seconds();
  }
}

void Controller::end_round() {
  recent_plain_ = kMemory * recent_plain_ + emitted_ * token_seconds() / plain_seconds_;
  recent_spent_ = kMemory * recent_spent_ + spent_seconds_ / plain_seconds_;
}

}  // namespace brinco
