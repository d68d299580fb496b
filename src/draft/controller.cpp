// tests/core/controller_test.cpp checks these constants on many shapes of model and machine.
#include "draft/controller.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace brinco {
namespace {

// Unless its limit is lower, a reply is counted on to reach this length when its budget is set.
constexpr int kCautiousReply = 40;

// A reply is expected to go on for this many more tokens, or as many as it has, when reading is weighed against it.
constexpr int kUsualRemainder = 96;

// A proven draft model may borrow what it will save on this many tokens, which nearly every reply has.
constexpr int kShortReply = 16;

// Until it has proved itself, a draft model guesses no deeper than this, so that one wrong round loses little.
constexpr int kUnprovenDepth = 4;

// The draft model may start from the last tokens alone. With fewer than the shortest tail it guesses too badly, and
// with more than the longest it gains little, since lookup covers most of what lies further back.
constexpr int kShortestTail = 12;
constexpr int kLongestTail = 192;

// The share of its saving that a draft model loses by seeing only the longest tail, and for each halving of that.
constexpr double kTailLoss = 0.06;
constexpr double kHalvingLoss = 0.03;

// Costs that this process has not measured may be far too low, so a long reading must fit the budget this many times.
constexpr double kUnmeasuredMargin = 50;

// While a draft model reads for one request the others stand still, so it may take at most this many passes' time.
constexpr double kLongestStall = 3;

// Of the favourite's misses, about this share go to the next few candidates (SmolLM2-135M drafting for the 1.7B).
constexpr float kRunnerUp = 0.55F;

// Children that a node already has take only this much of their chance from what asking about it can add: a second
// opinion also tells which of them deserve a row.
constexpr float kExplained = 0.5F;

// A node that is less likely than this is never worth a row of the draft model.
constexpr float kMinChanceToExtend = 0.02F;

constexpr int kMaxFrontier = 16;      // for each request
constexpr int kLongestChain = 12;     // of those by which a draft model is judged before it has guessed
constexpr double kRateMemory = 0.94;  // of the running speed-up, for each round

// Costs are measured again after this many rounds. The short interval applies while speculation gains less than
// kGainingSpeedup, since then a wrong cost may be the reason, and after a large correction, which may itself be wrong.
// Otherwise it doubles up to the long one. With the probes that follow, the short one keeps recovery within 64 tokens.
constexpr int kShortRetest = 24;
constexpr int kLongRetest = 384;
constexpr double kGainingSpeedup = 1.15;

// Probes earn LossBudget::kShare of the time, and can save up this many plain passes: enough for the dearest one.
constexpr double kMaxProbeCredit = 1.25;

// A probe that takes less than this share of its believed time is followed by one further out.
constexpr double kCheaperThanBelieved = 0.9;

// When a draft model is retested, a step is hoped to take this share of the target's time for the same rows.
constexpr double kHopedDraftCost = 0.05;

// A retest starts once the budget holds this many plain tokens, whatever it is believed to cost.
constexpr double kRetestTokens = 0.5;

}  // namespace

Controller::Controller(const CostModel& target) : target_(target), retest_interval_(kLongRetest), probe_credit_(kMaxProbeCredit) { open_.reserve(TokenTree::kCapacity); }

void Controller::add_drafter(DrafterCost cost, const std::optional<CostModel>& costs, bool copy) {
  DrafterRecord& record = drafters_.emplace_back(DrafterRecord{cost});
  if (cost == DrafterCost::kModel) record.tracker.emplace(costs.value());
  calibrator_.add_drafter(cost == DrafterCost::kModel, copy);
}

void Controller::start_round(std::span<SpeculationState* const> states, const PassLoad& base, int spare_rows,
                             bool queue) {
  states_.assign(states.begin(), states.end());
  base_ = base;
  queue_ = queue;
  plain_ = {};
  for (const SpeculationState* state : states) plain_.add(1, state->request.size());
  rows_.start(base, std::min(spare_rows, kMaxGuesses * plain_.rows), plain_.cached / plain_.rows);
  set_prices();
  first_step_ = true;
  retest_waits_ = false;
  draft_seconds_ = 0;
  emitted_ = 0;
}

void Controller::set_prices() {
  const CostModel& costs = target_.costs();
  plain_seconds_ = costs.seconds(plain_);
  tokens_per_second_ = std::max(1.0, speedup()) / token_seconds();
  // While requests wait, time that is saved goes to their prefill, where every row is useful.
  if (queue_) tokens_per_second_ = std::max(tokens_per_second_, base_.rows / costs.seconds(base_));
  rows_.set_prices(costs, tokens_per_second_);
}

double Controller::total_budget(const SpeculationState& state) const {
  const RequestView& request = state.request;
  const int tokens_to_come = std::clamp(kCautiousReply - request.reply_size(), 0, request.max_size - request.size());
  return state.budget.total(token_seconds(), tokens_to_come) + std::min(0.0, reserve_.tokens()) / plain_.rows;
}

// Rows that have not been timed get a hopeful price, so that they are tried.
double Controller::step_seconds(int drafter, const PassLoad& load) const {
  const DrafterRecord& record = drafters_[drafter];
  const CostModel& costs = record.tracker->costs();
  const double believed = costs.seconds(load);
  if (record.tracker->measured(load.rows)) return believed;
  const double with_cheap_rows = believed * std::min(1.0, costs.curve[0] * std::cbrt(load.rows) / costs.curve_at(load.rows));
  return record.retest ? std::min(with_cheap_rows, kHopedDraftCost * target_.costs().seconds(load)) : with_cheap_rows;
}

// In seconds, if every request of the round drafted the best chain after this much context. A tree saves more.
double Controller::saving_per_token(int drafter, int context) const {
  PassLoad step;
  for (int i = 0; i < plain_.rows; ++i) step.add(1, context);
  const double draft_seconds = step_seconds(drafter, step);
  double fastest = token_seconds();
  double tokens = 1;
  double reach = 1;
  for (int length = 1; length <= kLongestChain && length * plain_.rows <= rows_.max_rows(); ++length) {
    reach *= length == 1 ? calibrator_.hit_rate(drafter, true) : calibrator_.hit_rate_after_hit(drafter);
    tokens += reach;
    const double round_seconds = plain_seconds_ + rows_.seconds(length * plain_.rows) + length * draft_seconds;
    fastest = std::min(fastest, round_seconds / (tokens * plain_.rows));
  }
  return token_seconds() - fastest;
}

// Takes the affordable view that saves the most over the rest of the reply, its reading included.
std::optional<Controller::Window> Controller::choose_window(const SpeculationState& state, int drafter,
                                                            Drafter::Backlog backlog) {
  using Standing = Calibrator::Standing;
  const DrafterRecord& record = drafters_[drafter];
  const CostModel& costs = record.tracker->costs();
  const Standing standing = calibrator_.standing(drafter);
  const int tokens_left = state.request.max_size - state.request.size();
  const int expected_tokens = std::min(tokens_left, std::max(kUsualRemainder, state.request.reply_size()));
  const double budget_tokens = state.budget.left_for_drafts(total_budget(state));
  const double reserve_tokens = std::max(0.0, reserve_.tokens()) / plain_.rows;
  // Misses come in runs, and starting again costs more than a step. So a draft model that has been right, and has little
  // to catch up on, goes on over its budget until it is refuted.
  const bool may_overdraw = standing >= Standing::kPromising;
  const bool retesting = record.retest && &state == states_.front();

  std::optional<Window> best;
  double best_saving = 0;
  const auto consider = [&](int window, Drafter::View view, double budget_share) {
    const int context = view.size - view.unread;
    // One token is read in any case, as the first step's own row.
    double reading = view.unread <= 1 ? 0 : costs.prefill_seconds(view.unread, context) - costs.prefill_seconds(1, 1);
    double outlay = reading + costs.step_seconds(1, view.size) * std::cbrt(plain_.rows) / plain_.rows;
    if (record.retest && view.unread > kShortestTail && outlay > token_seconds()) return;  // first the cheap trial
    if (retesting && view.unread <= kShortestTail) {
      outlay = std::min(outlay, kRetestTokens * token_seconds());
      reading = std::min(reading, outlay);
    }
    if (!record.tracker->ever_measured() && view.unread > kLongestTail) outlay *= kUnmeasuredMargin;
    if (states_.size() > 1 && reading > kLongestStall * plain_seconds_) return;

    double saving = saving_per_token(drafter, view.size);
    if (view.size < backlog.whole.size) {
      const double halvings = std::log2(static_cast<double>(std::min(kLongestTail, backlog.whole.size)) / view.size);
      saving *= 1 - kTailLoss - kHalvingLoss * std::max(0.0, halvings);
    }
    const double loan = standing == Standing::kProven ? saving * std::min(tokens_left, kShortReply) : 0;
    const double net_saving = saving * expected_tokens - reading;
    const double spendable_tokens = budget_tokens + (view.unread <= kShortestTail ? reserve_tokens : 0);
    const bool pays = net_saving > 0 && outlay <= budget_share * (spendable_tokens * token_seconds() + loan);
    retest_waits_ = retest_waits_ || (retesting && view.unread <= kShortestTail && net_saving > 0 && !pays);
    // Then choose_frontier decides step by step, and may find a use where a whole chain has none.
    const bool keeping_up = window == Drafter::kGoOn && view.unread <= kShortestTail &&
                            may_overdraw;
    if ((pays || keeping_up) && (!best || net_saving > best_saving)) {
      best = Window{window, view};
      best_saving = net_saving;
    }
  };

  if (backlog.current.size > 0) consider(Drafter::kGoOn, backlog.current, 1);
  if (backlog.current.size != backlog.whole.size) consider(Drafter::kWhole, backlog.whole, 1);
  for (int tail = kShortestTail; tail <= kLongestTail && tail < backlog.whole.size; tail *= 2) {
    // A view is kept unless another is much cheaper to catch up with, or of a very different size.
    const Drafter::View current = backlog.current;
    const bool cheaper = 5 * tail <= 4 * current.unread;
    const bool much_smaller = tail == kLongestTail && 4 * tail <= current.size;
    if (!cheaper && !much_smaller && tail < 2 * current.size) continue;
    // A tail is read again if the draft model proves itself, so all but the shortest get only part of the budget.
    consider(tail, {tail, tail}, tail == kShortestTail ? 1 : 1.0 / 3);
  }
  return best;
}

bool Controller::choose_frontier(std::span<SpeculationState* const> eligible, int drafter, int unread) {
  // Until a drafter has been right, one step a round tells as much as several.
  const Calibrator::Standing standing = calibrator_.standing(drafter);
  const int deepest = standing == Calibrator::Standing::kProven ? kMaxGuesses : (standing == Calibrator::Standing::kPromising ? kUnprovenDepth : 1);
  open_.clear();
  for (SpeculationState* state : eligible) {
    Draft& draft = state->draft;
    draft.frontier.clear();
    for (int node = 0; node < draft.tree.size(); ++node) {
      const TokenTree::Node& guess = draft.tree[node];
      if (!guess.was_asked(drafter) && guess.depth < std::min(deepest, draft.max_depth) && guess.chance > kMinChanceToExtend) {
        open_.push_back({guess.chance, state, node});
      }
    }
  }
  if (open_.empty()) return false;
  std::sort(open_.begin(), open_.end(), kLikelierFirst);
  open_.resize(std::min(open_.size(), kMaxFrontier * eligible.size()));

  const auto count_worth_asking = [&] {
    const int count = count_worth_a_step(drafter, {.rows = unread}, static_cast<int>(eligible.size()));
    return count > 0 ? count : count_worth_a_chain(drafter, {.rows = unread});
  };
  int count = count_worth_asking();
  if (count == 0 && first_step_ && chain_beats_guesses_at_hand(drafter, eligible.front()->draft_context)) {
    unread = 0;  // catching up serves all later rounds, and choose_window has weighed it against them
    count = count_worth_asking();
  }
  for (const RowChooser::Guess& open : std::span(open_).first(count)) {
    std::vector<int>& frontier = open.state->draft.frontier;
    if (frontier.size() < kMaxFrontier) frontier.push_back(open.node);
  }
  return count > 0;
}

// After easy text, the recent rate may be more than anything at hand can reach. Then no step seems worth its time,
// although any would beat plain decoding. So if a chain beats the guesses at hand, the rate is lowered to what it reaches.
bool Controller::chain_beats_guesses_at_hand(int drafter, int context) {
  rows_.rank(states_);
  const int rows = rows_.best().rows;
  const double with_guesses_at_hand = (1 + rows_.expected_tokens(rows) / plain_.rows) / (1 + rows_.seconds(rows) / plain_seconds_);
  const double with_draft_model = token_seconds() / (token_seconds() - saving_per_token(drafter, context));
  if (queue_ || with_draft_model <= with_guesses_at_hand) return false;
  recent_plain_ = std::min(recent_plain_, with_draft_model * recent_spent_);
  set_prices();
  return true;
}

// Takes the open nodes in order, imagines the children that each would get, and stops where the gain peaks.
int Controller::count_worth_a_step(int drafter, PassLoad load, int requests) {
  rows_.rank(states_);
  const double gain_now = rows_.best().gain;
  double best_gain = 0;
  int best_count = 0;
  for (int i = 0; i < std::ssize(open_); ++i) {
    const auto [chance, state, node] = open_[i];
    const TokenTree& tree = state->draft.tree;
    float unexplained = chance;
    for (int child = tree[node].first_child; child != TokenTree::kNone; child = tree[child].next_sibling) {
      unexplained -= kExplained * tree[child].chance;
    }
    const auto hit_rate = static_cast<float>(calibrator_.hit_rate(drafter, node == TokenTree::kRoot));
    rows_.imagine(unexplained * hit_rate);
    rows_.imagine(unexplained * hit_rate * (1 - hit_rate) * kRunnerUp);
    load.add(1, state->draft_context);
    if (i >= requests) load.cached -= state->draft_context;  // a request's keys are fetched once
    const double gain = rows_.best().gain - gain_now - tokens_per_second_ * step_seconds(drafter, load);
    if (gain > best_gain) best_gain = gain, best_count = i + 1;
  }
  return best_count;
}

// On a concave curve the first rows are the dearest, so several steps may pay where one does not. This imagines a chain
// below as many of the likeliest open nodes as there are requests. Returns that many if some length pays, or else 0.
int Controller::count_worth_a_chain(int drafter, PassLoad load) {
  const std::span<RowChooser::Guess> ends = std::span(open_).first(std::min(open_.size(), states_.size()));
  PassLoad later_step;
  for (const RowChooser::Guess& end : ends) {
    load.add(1, end.state->draft_context);
    later_step.add(1, end.state->draft_context);
  }
  rows_.rank(states_);
  double gain_needed = rows_.best().gain + tokens_per_second_ * step_seconds(drafter, load);
  const double later_price = tokens_per_second_ * step_seconds(drafter, later_step);
  double later_hits = 1;
  for (int length = 1; length <= kLongestChain; ++length, gain_needed += later_price) {
    for (const RowChooser::Guess& end : ends) {
      const Draft& draft = end.state->draft;
      const TokenTree::Node& node = draft.tree[end.node];
      if (node.first_child != TokenTree::kNone || node.depth + length > draft.max_depth) continue;
      rows_.imagine(static_cast<float>(end.chance * calibrator_.hit_rate(drafter, node.depth == 0) * later_hits));
    }
    later_hits *= calibrator_.hit_rate_after_hit(drafter);
    if (rows_.best().gain > gain_needed) return static_cast<int>(ends.size());
  }
  return 0;
}

// The nearest count of rows on either side of the best one whose cost is only assumed, if the budgets can bear what it
// is believed to lose. Otherwise the best one itself.
int Controller::probe_rows(int best_rows) const {
  const bool pass_is_timed = base_.outputs == base_.rows;
  if (!pass_is_timed || queue_ || retest_waits_ || !target_.measured(base_.rows + best_rows)) return best_rows;
  double budget_tokens = 0;
  int room = 0;
  for (const SpeculationState* state : states_) {
    if (!state->speculates || state->draft.max_depth == 0) continue;
    budget_tokens += state->budget.left_for_probes(total_budget(*state));
    room += kMaxGuesses;
  }
  const int best_point = CostModel::nearest_point(base_.rows + best_rows);
  for (const int direction : {1, -1}) {
    for (int distance = 1; distance <= probe_reach_; ++distance) {
      const int point = best_point + direction * distance;
      if (point < 0 || point >= CostModel::kPoints) break;
      const int rows = std::clamp(CostModel::kRows[point] - base_.rows, 0, std::min(room, rows_.max_rows()));
      if (target_.measured(base_.rows + rows)) continue;
      const double loss_seconds = (rows_.gain(best_rows) - rows_.gain(rows)) / tokens_per_second_;
      if (loss_seconds <= std::min(budget_tokens * token_seconds(), probe_credit_ * plain_seconds_)) return rows;
      break;
    }
  }
  return best_rows;
}

void Controller::choose_guesses() {
  rows_.rank(states_);
  best_rows_ = rows_.best().rows;
  chosen_rows_ = probe_rows(best_rows_);
  const int guesses = std::min<int>(chosen_rows_, std::ssize(rows_.guesses()));
  for (const RowChooser::Guess& guess : rows_.guesses().first(guesses)) guess.state->draft.tree[guess.node].kept = true;
  // Padding is needed only once every guess has a row.
  int padding = chosen_rows_ - guesses;
  for (SpeculationState* state : states_) {
    if (padding == 0 || !state->speculates || state->draft.max_depth == 0) continue;
    state->padding_rows = std::clamp(kMaxGuesses - (state->draft.tree.size() - 1), 0, padding);
    padding -= state->padding_rows;
  }
  row_passes_ = rows_.seconds(chosen_rows_) / plain_seconds_;
  // Rows that a probe adds are charged as such.
  const int wanted_rows = std::min(best_rows_, chosen_rows_);
  guess_tokens_ = wanted_rows == 0 ? 0 : rows_.seconds(wanted_rows) / token_seconds() / guesses;
}

void Controller::learn_call(int drafter, double seconds) {
  if (drafters_[drafter].cost == DrafterCost::kUnknown) drafters_[drafter].credit.charge(seconds);
}

// Charges follow the corrected costs rather than the clock, so that one stall does not use up a budget.
void Controller::learn_reading(SpeculationState& state, int drafter, const Drafter::ReadResult& read, double seconds) {
  if (read.prompt_tokens > 0) calibrator_.expect_new_text(drafter);
  if (read.tokens == 0) return;
  CostTracker& tracker = *drafters_[drafter].tracker;
  tracker.observe_prefill(read.tokens, read.context, seconds);
  const double believed = tracker.costs().prefill_seconds(read.tokens, read.context);
  state.budget.round_seconds += std::min(seconds, 2 * believed);
}

void Controller::learn_step(std::span<SpeculationState* const> asked, int drafter, const PassLoad& load,
                            double seconds) {
  DrafterRecord& record = drafters_[drafter];
  record.tracker->observe(load, seconds);
  record.retest = !record.tracker->measured(load.rows);
  record.idle_rounds = 0;
  first_step_ = false;
  const double believed = record.tracker->costs().seconds(load);
  draft_seconds_ += believed;
  for (SpeculationState* state : asked) state->budget.round_seconds += believed / static_cast<double>(asked.size());
}

void Controller::learn_pass(const PassLoad& load, double seconds) {
  const double believed = target_.costs().seconds(load);
  const CostTracker::Correction correction = target_.observe(load, seconds);
  if (chosen_rows_ != best_rows_) {
    const bool cheaper = target_.costs().seconds(load) < kCheaperThanBelieved * believed;
    probe_reach_ = cheaper ? probe_reach_ + 1 : 1;
  }
  plain_seconds_ = target_.costs().seconds(plain_);
  if (correction != CostTracker::Correction::kSmall) retest_interval_ = kShortRetest;
  if (correction != CostTracker::Correction::kLevel) return;
  // What slowed or freed the target has probably done the same to the draft models.
  rounds_since_retest_ = 0;
  for (DrafterRecord& record : drafters_) {
    if (!record.tracker || record.idle_rounds == 0) continue;
    record.tracker->distrust();
    record.retest = true;
  }
}

bool Controller::has_vote_without_model(const TokenTree::Node& node) const {
  for (int d = 0; d < std::ssize(drafters_); ++d) {
    if (!drafters_[d].tracker && node.votes[d] > 0) return true;
  }
  return false;
}

// A drafter has saved the accepted tokens from the first one that the others would have missed.
void Controller::credit_savings(SpeculationState& state, std::span<const Token> emitted) {
  const TokenTree& tree = state.draft.tree;
  const std::span<const Token> accepted = emitted.first(emitted.size() - 1);
  bool thanks_to_model = false;
  int node = TokenTree::kRoot;
  for (const Token token : accepted) {
    node = tree.child(node, token);
    thanks_to_model = thanks_to_model || !has_vote_without_model(tree[node]);
    if (thanks_to_model) state.budget.draft_loss -= 1;
  }

  for (int d = 0; d < std::ssize(drafters_); ++d) {
    if (drafters_[d].cost != DrafterCost::kUnknown || !state.drafters[d]) continue;
    int saved = 0;
    node = TokenTree::kRoot;
    for (const Token token : accepted) {
      node = tree.child(node, token);
      if (tree[node].votes[d] == 0) break;
      const bool alone = std::ranges::count_if(tree[node].votes, [](float vote) { return vote > 0; }) == 1;
      if (alone || saved > 0) ++saved;
    }
    drafters_[d].credit.earn(static_cast<double>(emitted.size()) * token_seconds(), saved * token_seconds());
  }
}

void Controller::learn_outcome(SpeculationState& state, std::span<const Token> emitted) {
  const TokenTree& tree = state.draft.tree;
  if (state.speculates) calibrator_.observe(tree, emitted);
  emitted_ += static_cast<int>(emitted.size());
  state.budget.tokens += static_cast<double>(emitted.size());
  state.budget.draft_loss += std::exchange(state.budget.round_seconds, 0) / token_seconds();
  for (int node = 1; node < tree.size(); ++node) {
    if (tree[node].kept && !has_vote_without_model(tree[node])) state.budget.draft_loss += guess_tokens_;
  }
  credit_savings(state, emitted);
  // What a draft model saved on earlier text must not pay for trying it again and again on text that it fails on.
  if (state.has_draft_model && all_models_refuted()) state.budget.forfeit_above(Reserve::kLimit, total_budget(state));
}

bool Controller::all_models_refuted() const {
  for (int d = 0; d < std::ssize(drafters_); ++d) {
    if (drafters_[d].tracker && calibrator_.standing(d) != Calibrator::Standing::kRefuted) return false;
  }
  return true;
}

void Controller::end_round() {
  recent_plain_ = kRateMemory * recent_plain_ + static_cast<double>(emitted_) / plain_.rows;
  recent_spent_ = kRateMemory * recent_spent_ + 1 + row_passes_ + draft_seconds_ / plain_seconds_;
  if (chosen_rows_ != best_rows_) {
    // A probe is charged by what it has shown, so one that finds cheaper rows is free and the next follows at once.
    set_prices();
    const double loss_seconds = std::max(0.0, rows_.gain(best_rows_) - rows_.gain(chosen_rows_)) / tokens_per_second_;
    for (SpeculationState* state : states_) state->budget.probe_loss += loss_seconds / plain_seconds_;
    probe_credit_ -= loss_seconds / plain_seconds_;
  }
  probe_credit_ = std::min(kMaxProbeCredit, probe_credit_ + LossBudget::kShare * emitted_ / plain_.rows);
  best_rows_ = chosen_rows_ = 0;
  retest_stale_costs();
}

void Controller::end_request(const SpeculationState& state) {
  if (state.budget.tokens > 0) reserve_.settle(state.budget.left_for_drafts(state.budget.total(token_seconds(), 0)));
}

void Controller::retest_stale_costs() {
  if (++rounds_since_retest_ >= (speedup() < kGainingSpeedup ? kShortRetest : retest_interval_)) {
    retest_interval_ = std::min(kLongRetest, 2 * retest_interval_);
    rounds_since_retest_ = 0;
    target_.doubt_shape();
  }
  for (DrafterRecord& record : drafters_) {
    if (!record.tracker || record.retest) continue;
    // One that was measured and found slow is retested only as often as the budgets' share allows.
    const CostModel& costs = record.tracker->costs();
    const double trial_passes = (costs.prefill_seconds(kShortestTail, 1) + costs.curve[0]) / plain_seconds_;
    const double interval = record.tracker->ever_measured() ? trial_passes / LossBudget::kShare : 0;
    if (++record.idle_rounds <= std::max<double>(kShortRetest, interval)) continue;
    record.tracker->distrust();
    record.retest = true;
  }
}

}  // namespace brinco
