// tests/core/controller_test.cpp checks these constants on many shapes of model and machine.
#include "draft/controller.h"

#include <algorithm>
#include <cmath>

namespace brinco {
namespace {

// Unless its limit is lower, a reply is counted on to reach this length when its budget is set.
constexpr int kCautiousReply = 40;

// A reply is expected to go on for this many more tokens, or as many as it has, when reading is weighed against it.
constexpr int kUsualRemainder = 96;

// A proven draft model may borrow what it will save on this many tokens, which nearly every reply has.
constexpr int kShortReply = 16;

// Misses come in runs, so a draft model that has been right may overdraw its budget by this many plain tokens, as long
// as it has little to catch up on.
constexpr double kOverdraft = 2;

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
// kGainingSpeedup, since then a wrong cost may be the reason. With the probes that follow, it keeps recovery within 64
// tokens.
constexpr int kShortRetest = 24;
constexpr int kLongRetest = 384;
constexpr double kGainingSpeedup = 1.15;

// When a draft model is retested, a step is hoped to take this share of the target's time for the same rows.
constexpr double kHopedDraftCost = 0.05;

// A retest starts once the budget holds this many plain tokens, whatever it is believed to cost.
constexpr double kRetestTokens = 0.8;

}  // namespace

Controller::Controller(const CostModel& target) : target_(target) { open_.reserve(TokenTree::kCapacity); }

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
  spent_passes_ = 1;
  emitted_ = best_rows_ = chosen_rows_ = 0;
}

void Controller::set_prices() {
  const CostModel& costs = target_.costs();
  plain_seconds_ = costs.seconds(plain_);
  tokens_per_second_ = std::max(1.0, speedup()) / token_seconds();
  // While requests wait, time that is saved goes to their prefill, where every row is useful.
  if (queue_) tokens_per_second_ = std::max(tokens_per_second_, base_.rows / costs.seconds(base_));
  rows_.set_prices(costs, tokens_per_second_);
}

double Controller::total_budget(const SpeculationState& state, bool in_advance) const {
  const RequestView& request = state.request;
  const int tokens_to_come = std::clamp(kCautiousReply - request.reply_size(), 0, request.max_size - request.size());
  return state.budget.total(token_seconds(), in_advance ? tokens_to_come : 0);
}

double Controller::step_seconds(int drafter, const PassLoad& load) const {
  const DrafterRecord& record = drafters_[drafter];
  const double believed = record.tracker->costs().seconds(load);
  if (!record.retest || record.tracker->measured(load.rows)) return believed;
  return std::min(believed, kHopedDraftCost * target_.costs().seconds(load));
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
    reach *= calibrator_.hit_rate(drafter, length == 1);
    tokens += reach;
    const double round_seconds = plain_seconds_ + rows_.seconds(length * plain_.rows) + length * draft_seconds;
    fastest = std::min(fastest, round_seconds / (tokens * plain_.rows));
  }
  return token_seconds() - fastest;
}

// Takes the affordable view that saves the most over the rest of the reply, its reading included.
std::optional<Controller::Window> Controller::choose_window(const SpeculationState& state, int drafter,
                                                            Drafter::Backlog backlog) const {
  using Standing = Calibrator::Standing;
  const DrafterRecord& record = drafters_[drafter];
  const CostModel& costs = record.tracker->costs();
  const Standing standing = calibrator_.standing(drafter);
  const int tokens_left = state.request.max_size - state.request.size();
  const int expected_tokens = std::min(tokens_left, std::max(kUsualRemainder, state.request.reply_size()));
  const double budget_tokens = state.budget.left_for_drafts(total_budget(state, standing != Standing::kRefuted));
  const bool retesting = record.retest && !record.tracker->measured(plain_.rows);

  std::optional<Window> best;
  double best_saving = 0;
  const auto consider = [&](int window, Drafter::View view, double budget_share) {
    const int context = view.size - view.unread;
    // One token is read in any case, as the first step's own row.
    double reading = view.unread <= 1 ? 0 : costs.prefill_seconds(view.unread, context) - costs.prefill_seconds(1, 1);
    double outlay = reading + costs.step_seconds(plain_.rows, view.size) / plain_.rows;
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
    const bool pays = net_saving > 0 && outlay <= budget_share * (budget_tokens * token_seconds() + loan);
    // Then choose_frontier decides step by step, and may find a use where a whole chain has none.
    const bool keeping_up = window == Drafter::kGoOn && view.unread <= kShortestTail &&
                            standing >= Standing::kPromising && budget_tokens + kOverdraft > 0;
    if ((pays || keeping_up) && (!best || net_saving > best_saving)) {
      best = Window{window, view};
      best_saving = net_saving;
    }
  };

  if (backlog.current.size > 0) consider(Drafter::kGoOn, backlog.current, 1);
  if (backlog.current.size != backlog.whole.size) consider(Drafter::kWhole, backlog.whole, 1);
  for (int tail = kShortestTail; tail <= kLongestTail && tail < backlog.whole.size; tail *= 2) {
    // A tail is read again if the draft model proves itself, so all but the shortest get only part of the budget.
    consider(tail, {tail, tail}, tail == kShortestTail ? 1 : 1.0 / 3);
  }
  return best;
}

bool Controller::choose_frontier(std::span<SpeculationState* const> eligible, int drafter, int unread) {
  // Until a drafter has been right, one step a round tells as much as several.
  const bool root_only = calibrator_.standing(drafter) < Calibrator::Standing::kPromising;
  open_.clear();
  for (SpeculationState* state : eligible) {
    Draft& draft = state->draft;
    draft.frontier.clear();
    for (int node = 0; node < (root_only ? 1 : draft.tree.size()); ++node) {
      const TokenTree::Node& guess = draft.tree[node];
      if (!guess.was_asked(drafter) && guess.depth < draft.max_depth && guess.chance > kMinChanceToExtend) {
        open_.push_back({guess.chance, state, node});
      }
    }
  }
  if (open_.empty()) return false;
  std::sort(open_.begin(), open_.end(), kLikelierFirst);
  open_.resize(std::min(open_.size(), kMaxFrontier * eligible.size()));

  // Takes the open nodes in order, imagines the children that each would get, and stops where the gain peaks.
  rows_.rank(states_);
  const double gain_now = rows_.best().gain;
  PassLoad load{.rows = unread};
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
    if (i >= std::ssize(eligible)) load.cached -= state->draft_context;  // a request's keys are fetched once
    const double gain = rows_.best().gain - gain_now - tokens_per_second_ * step_seconds(drafter, load);
    if (gain > best_gain) best_gain = gain, best_count = i + 1;
  }
  if (best_count == 0) best_count = count_worth_a_chain(drafter, {.rows = unread});
  for (const RowChooser::Guess& open : std::span(open_).first(best_count)) {
    std::vector<int>& frontier = open.state->draft.frontier;
    if (frontier.size() < kMaxFrontier) frontier.push_back(open.node);
  }
  return best_count > 0;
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
  for (int length = 1; length <= kLongestChain; ++length, gain_needed += later_price) {
    for (RowChooser::Guess& end : ends) {
      const Draft& draft = end.state->draft;
      const TokenTree::Node& node = draft.tree[end.node];
      if (node.first_child != TokenTree::kNone || node.depth + length > draft.max_depth) continue;
      end.chance *= static_cast<float>(calibrator_.hit_rate(drafter, node.depth + length == 1));
      rows_.imagine(end.chance);
    }
    if (rows_.best().gain > gain_needed) return static_cast<int>(ends.size());
  }
  return 0;
}

// The nearest count of rows on either side of the best one whose cost is only assumed, if the budgets can bear what it
// is believed to lose. Otherwise the best one itself.
int Controller::probe_rows(int best_rows) const {
  const bool pass_is_timed = base_.outputs == base_.rows;
  if (!pass_is_timed || queue_ || !target_.measured(base_.rows + best_rows)) return best_rows;
  double budget_tokens = 0;
  int room = 0;
  for (const SpeculationState* state : states_) {
    if (!state->speculates || state->draft.max_depth == 0) continue;
    budget_tokens += state->budget.left_for_probes(total_budget(*state, true));
    room += kMaxGuesses;
  }
  const int best_point = CostModel::nearest_point(base_.rows + best_rows);
  // With no guess at all it looks one point further, since on a concave curve the nearest may not pay.
  const int last_point = best_point + (best_rows == 0 ? 2 : 1);
  for (const int step : {1, -1}) {
    for (int rows = best_rows + step; rows >= 0 && rows <= std::min(room, rows_.max_rows()); rows += step) {
      const int point = CostModel::nearest_point(base_.rows + rows);
      if (point < best_point - 1 || point > last_point) break;
      if (target_.measured(base_.rows + rows)) continue;
      const double loss_seconds = (rows_.gain(best_rows) - rows_.gain(rows)) / tokens_per_second_;
      if (loss_seconds <= budget_tokens * token_seconds()) return rows;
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
  spent_passes_ += rows_.seconds(chosen_rows_) / plain_seconds_;
  // Rows that a probe adds are charged as such.
  const int wanted_rows = std::min(best_rows_, chosen_rows_);
  guess_tokens_ = wanted_rows == 0 ? 0 : rows_.seconds(wanted_rows) / token_seconds() / guesses;
}

void Controller::learn_call(int drafter, double seconds) {
  if (drafters_[drafter].cost == DrafterCost::kUnknown) drafters_[drafter].credit.charge(seconds);
}

void Controller::charge(SpeculationState& state, int drafter, double tokens) {
  DrafterRecord& record = drafters_[drafter];
  if (record.idle_rounds > 0) record.round_tokens = record.idle_rounds = 0;
  record.round_tokens += tokens;
  state.budget.draft_loss += tokens;
}

// Charges follow the corrected costs rather than the clock, so that one stall does not use up a budget.
void Controller::learn_reading(SpeculationState& state, int drafter, const Drafter::ReadResult& read, double seconds) {
  if (read.prompt_tokens > 0) calibrator_.expect_new_text(drafter);
  if (read.tokens == 0) return;
  CostTracker& tracker = *drafters_[drafter].tracker;
  tracker.observe_prefill(read.tokens, read.context, seconds);
  const double believed = tracker.costs().prefill_seconds(read.tokens, read.context);
  charge(state, drafter, std::min(seconds, 2 * believed) / token_seconds());
}

void Controller::learn_step(std::span<SpeculationState* const> asked, int drafter, const PassLoad& load,
                            double seconds) {
  DrafterRecord& record = drafters_[drafter];
  if (record.tracker->observe(load, seconds)) record.retest = true;
  const double believed = record.tracker->costs().seconds(load);
  spent_passes_ += believed / plain_seconds_;
  for (SpeculationState* state : asked) {
    charge(*state, drafter, believed / token_seconds() / static_cast<double>(asked.size()));
  }
}

void Controller::learn_pass(const PassLoad& load, double seconds) {
  if (!target_.observe(load, seconds)) return;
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
  for (int node = 1; node < tree.size(); ++node) {
    if (tree[node].kept && !has_vote_without_model(tree[node])) state.budget.draft_loss += guess_tokens_;
  }
  credit_savings(state, emitted);
}

void Controller::end_round() {
  recent_plain_ = kRateMemory * recent_plain_ + static_cast<double>(emitted_) / plain_.rows;
  recent_spent_ = kRateMemory * recent_spent_ + spent_passes_;
  if (chosen_rows_ != best_rows_) {
    // A probe is charged by what it has shown, so one that finds cheaper rows is free and the next follows at once.
    set_prices();
    const double loss_seconds = std::max(0.0, rows_.gain(best_rows_) - rows_.gain(chosen_rows_)) / tokens_per_second_;
    for (SpeculationState* state : states_) state->budget.probe_loss += loss_seconds / plain_seconds_;
  }
  retest_stale_costs();
}

void Controller::retest_stale_costs() {
  if (++rounds_since_retest_ >= (speedup() < kGainingSpeedup ? kShortRetest : kLongRetest)) {
    rounds_since_retest_ = 0;
    target_.distrust();
  }
  for (DrafterRecord& record : drafters_) {
    if (!record.tracker) continue;
    // A draft model that really is slow is retested less often, so that this too stays within the budgets.
    const double interval = std::max<double>(kShortRetest, record.round_tokens / plain_.rows / LossBudget::kShare);
    const bool due = record.idle_rounds < interval && record.idle_rounds + 1 >= interval;
    ++record.idle_rounds;
    if (!due) continue;
    record.tracker->distrust();
    record.retest = true;
  }
}

}  // namespace brinco
