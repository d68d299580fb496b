#include "draft/row_chooser.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace brinco {

RowChooser::RowChooser() {
  row_seconds_.reserve(TokenTree::kCapacity);
  guesses_.reserve(TokenTree::kCapacity);
  chances_.reserve(TokenTree::kCapacity);
}

void RowChooser::start(std::span<SpeculationState* const> states, const PassLoad& base, int spare_rows) {
  states_.assign(states.begin(), states.end());
  base_ = base;
  max_rows_ = std::min(spare_rows, kMaxGuesses * requests());
  plain_ = {};
  for (const SpeculationState* state : states) plain_.add(1, state->request.size());
}

void RowChooser::set_prices(const CostModel& costs, double speedup, double min_tokens) {
  plain_seconds_ = costs.seconds(plain_);
  tokens_per_second_ = std::max(speedup / token_seconds(), min_tokens);
  const double mean_context = plain_.cached / requests();
  row_seconds_.clear();
  const double base_seconds = costs.seconds(base_);
  PassLoad load = base_;
  for (int rows = 0; rows <= max_rows_; ++rows) {
    row_seconds_.push_back(costs.seconds(load) - base_seconds);
    ++load.rows;
    ++load.outputs;
    load.attended += mean_context;
  }
}

void RowChooser::rank() {
  guesses_.clear();
  const auto keep_likeliest = [&](std::ptrdiff_t first, std::ptrdiff_t count) {
    const auto end = guesses_.begin() + std::min(first + count, std::ssize(guesses_));
    std::partial_sort(guesses_.begin() + first, end, guesses_.end(), kLikelierFirst);
    guesses_.erase(end, guesses_.end());
  };
  for (SpeculationState* state : states_) {
    const Draft& draft = state->draft;
    const std::ptrdiff_t first = std::ssize(guesses_);
    for (int node = 1; node < draft.tree.size(); ++node) {
      const TokenTree::Node& guess = draft.tree[node];
      if (guess.depth <= draft.max_depth && guess.chance > 0) guesses_.push_back({guess.chance, state, node});
    }
    if (std::ssize(guesses_) - first > kMaxGuesses) keep_likeliest(first, kMaxGuesses);
  }
  keep_likeliest(0, max_rows_);
  chances_.clear();
  for (const Guess& guess : guesses_) chances_.push_back(guess.chance);
}

void RowChooser::imagine(float chance) {
  chances_.insert(std::upper_bound(chances_.begin(), chances_.end(), chance, std::greater<>()), chance);
  if (std::ssize(chances_) > max_rows_) chances_.pop_back();
}

double RowChooser::expected_tokens(int rows) const {
  return std::accumulate(chances_.begin(), chances_.begin() + std::min<int>(rows, std::ssize(chances_)), 0.0);
}

RowChooser::Choice RowChooser::best() const {
  Choice best;
  double tokens = 0;
  for (int rows = 1; rows <= std::ssize(chances_); ++rows) {
    tokens += chances_[rows - 1];
    const double gain = tokens - tokens_per_second_ * row_seconds_[rows];
    if (gain > best.gain) best = {rows, gain};
  }
  return best;
}

}  // namespace brinco
