#include "draft/head_logits.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace brinco {
namespace {

// A request's runs come from this many of its last tokens, and add at most a quarter to kCommonTokens.
constexpr std::size_t kRememberedTokens = 2048;
constexpr std::size_t kMostRequestRuns = kCommonTokens / 4 / kOutputRun;

// A miss ends a round's guesses, and the whole matrix makes a round about a third longer. They cost the same where
// about one token in five is missed.
constexpr std::size_t kJudgedTokens = 64;
constexpr std::size_t kTokensPerMiss = 5;

}  // namespace

RequestRuns::RequestRuns(int common_rows, int rows)
    : first_run_(ceil_div(common_rows, kOutputRun)), seen_(ceil_div(rows, kOutputRun)) {}

void RequestRuns::append(std::span<const Token> tokens, std::vector<int>& runs) {
  if (first_run_ == std::ssize(seen_)) return;
  tokens = tokens.last(std::min(tokens.size(), kRememberedTokens));
  const auto is_new = [&](Token token) {
    const int run = token / kOutputRun;
    if (run < first_run_ || seen_[run]) return false;
    return static_cast<bool>(seen_[run] = true);
  };
  std::fill(seen_.begin(), seen_.end(), false);
  std::size_t misses = 0;
  for (std::size_t i = 0; i < tokens.size(); ++i)
    misses += is_new(tokens[i]) && i + kJudgedTokens >= tokens.size() ? 1 : 0;

  const bool takes_all = misses * kTokensPerMiss > kJudgedTokens;
  std::fill(seen_.begin(), seen_.end(), takes_all);
  std::size_t taken = 0;
  for (auto token = tokens.rbegin(); token != tokens.rend() && taken < kMostRequestRuns; ++token)
    taken += is_new(*token) ? 1 : 0;
  for (int run = first_run_; run < std::ssize(seen_); ++run) {
    if (seen_[run]) runs.push_back(run);
  }
}

Token HeadLogits::Row::token(int column) const {
  const int beyond = column - owner_.common_rows_;
  const int row = beyond < 0 ? column : runs_[beyond / kOutputRun] * kOutputRun + beyond % kOutputRun;
  const std::vector<Token>& tokens = owner_.head_.output().tokens;
  return tokens.empty() ? row : tokens[row];
}

HeadLogits::HeadLogits(Backend& backend, const Head& head, int max_rows, int common_tokens)
    : backend_(backend),
      head_(head),
      common_rows_(head.output().common_rows(common_tokens)),
      common_runs_(ceil_div(common_rows_, kOutputRun)),
      request_runs_(common_rows_, head.output().rows) {
  const HeadOutput& output = head.output();
  std::iota(common_runs_.begin(), common_runs_.end(), 0);
  runs_.reserve(static_cast<std::size_t>(max_rows) * ceil_div(output.rows - common_rows_, kOutputRun));
  runs_of_row_.reserve(max_rows);
  best_.resize(output.clusters ? output.clusters->chosen : head.block().candidates);
  if (head.block().rank == 0) return;
  corrected_ = backend.allocate(output.rows);
  successor_ = backend.allocate(head.block().rank);
  on_host_.reserve(output.rows);
  transition_on_host_.reserve(head.block().rank);
}

void HeadLogits::append_clusters(Rows scores, int row) {
  const int runs_each = head_.output().clusters->runs_each;
  for (const Candidate& cluster : backend_.top_k(scores, row, best_)) {
    for (int run = 0; run < runs_each; ++run) runs_.push_back(cluster.token * runs_each + run);
  }
}

// The matrix's last run may be short.
int HeadLogits::columns(std::span<const int> runs) const {
  const int missing = runs.empty() ? 0 : std::max(0, (runs.back() + 1) * kOutputRun - head_.output().rows);
  return common_rows_ + static_cast<int>(runs.size()) * kOutputRun - missing;
}

void HeadLogits::multiply_runs(const Matrix& matrix, std::span<const int> runs, Rows x, Rows out, Write write) {
  if (!runs.empty())
    backend_.multiply_part(matrix, runs, x, out.columns(common_rows_, columns(runs) - common_rows_), write);
}

void HeadLogits::compute(const ForwardPass& pass, Rows states, std::span<const RequestView* const> requests) {
  const HeadOutput& output = head_.output();
  logits_ = pass.workspace.logits(states.count);
  if (common_rows_ > 0) backend_.multiply_part(*output.matrix, common_runs_, states, logits_, Write::kReplace);
  Rows scores;
  if (output.clusters) {
    scores = pass.workspace.scratch(0, states.count, output.clusters->scores.outputs);
    output.clusters->scores.apply(backend_, states, scores, Write::kReplace);
  }
  runs_.clear();
  runs_of_row_.clear();
  for (int row = 0, rows = 0; row < states.count; row += rows) {
    const std::size_t first = runs_.size();
    rows = 1;
    if (output.clusters) {
      append_clusters(scores, row);
    } else {
      request_runs_.append(requests[row]->tokens, runs_);
      while (row + rows < states.count && requests[row + rows] == requests[row]) ++rows;
    }
    runs_of_row_.insert(runs_of_row_.end(), rows, {first, runs_.size() - first});
    multiply_runs(*output.matrix, std::span(runs_).subspan(first), states.from(row).top(rows),
                  logits_.from(row).top(rows), Write::kReplace);
  }
}

HeadLogits::Row HeadLogits::row(int number) const {
  const auto runs = std::span(runs_).subspan(runs_of_row_[number].first, runs_of_row_[number].count);
  return {*this, logits_.from(number).top(1).columns(0, columns(runs)), runs};
}

// The candidates are few, so each one's product is taken on the host.
void HeadLogits::keep_candidates(const Row& base, Rows transition) {
  const std::span<const float> factors = backend_.read(transition, 0);
  transition_on_host_.assign(factors.begin(), factors.end());
  on_host_.assign(base.logits_.width, -std::numeric_limits<float>::infinity());
  const Rows successor{successor_.get(), 1, transition.width, transition.width};
  for (const auto [column, logit] : base.top_k(best_)) {
    const Token token = base.token(column);
    backend_.embed(*head_.block().successors, {&token, 1}, successor, Write::kReplace);
    const std::span<const float> values = backend_.read(successor, 0);
    on_host_[column] = std::inner_product(values.begin(), values.end(), transition_on_host_.begin(), logit);
  }
  backend_.write(on_host_, *corrected_);
}

HeadLogits::Row HeadLogits::corrected(const Row& base, Rows transition) {
  const Rows out{corrected_.get(), 1, base.logits_.width, base.logits_.width};
  if (head_.block().candidates > 0) {
    keep_candidates(base, transition);
  } else {
    backend_.scale(base.logits_, 1, out, Write::kReplace);
    backend_.multiply_part(*head_.block().successors, common_runs_, transition, out, Write::kAdd);
    multiply_runs(*head_.block().successors, base.runs_, transition, out, Write::kAdd);
  }
  return {*this, out, base.runs_};
}

}  // namespace brinco
