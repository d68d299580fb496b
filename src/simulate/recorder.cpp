#include "simulate/recorder.h"

#include <algorithm>

#include "base/fail.h"

namespace brinco::sim {
namespace {

// By this many, passes are bound by arithmetic, and more jobs would only take more cache.
constexpr int kJobsAtOnce = 32;

constexpr int kDrafterSlot = 0;
constexpr int kTruthSlot = 1;

// Runs a function when the scope ends, also by an exception.
template <typename Action>
struct AtExit {
  explicit AtExit(Action last) : action(std::move(last)) {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() { action(); }
  Action action;
};

Guesses guesses_after(const TokenTree& tree, int node) {
  Guesses guesses;
  for (int child = tree[node].first_child; child != TokenTree::kNone; child = tree[child].next_sibling) {
    if (const float vote = tree[child].votes[kDrafterSlot]; vote > 0) guesses.push_back({tree[child].token, vote});
  }
  std::sort(guesses.begin(), guesses.end(), [](Guess a, Guess b) { return a.confidence > b.confidence; });
  return guesses;
}

}  // namespace

std::vector<Result> run_jobs(EngineCore& core, std::span<const Job> jobs,
                             const std::function<void(int tokens, int ended)>& on_step) {
  std::vector<Ending> endings(jobs.size());
  const AtExit cancel([&] {
    for (Ending& ending : endings) core.cancel(ending);
  });
  for (int started = 0, ended = 0; ended < std::ssize(jobs);) {
    for (; started < std::min<int>(std::ssize(jobs), ended + kJobsAtOnce); ++started) {
      core.submit(jobs[started], endings[started]);
    }
    core.step();
    int tokens = 0;
    ended = 0;
    for (const Ending& ending : endings) {
      if (!ending.error.empty()) fail(ending.error);
      tokens += ending.tokens;
      ended += ending.ended ? 1 : 0;
    }
    on_step(tokens, ended);
  }
  std::vector<Result> results;
  results.reserve(endings.size());
  for (Ending& ending : endings) results.push_back(std::move(ending.result));
  return results;
}

void score_text(Drafter& drafter, const ModelShape& target, std::span<const Text> texts, int number, Reading reading,
                Score& score, const std::function<void(int asked)>& on_step) {
  const Text& text = texts[number];
  const std::span<const Token> tokens = text.tokens;
  Sampler sampler(text.sampling, split_prompt(target, tokens.first(text.prompt_size)).opening, target.vocab);
  sampler.advance(tokens[text.prompt_size]);
  RequestView request{.prompt_size = text.prompt_size, .max_size = text.size(), .sampler = &sampler};
  Draft draft(request);
  draft.max_depth = kMaxGuesses;
  const AtExit release([&] { drafter.release(request); });

  score.guesses.resize(texts.size());
  std::vector<Guesses>& guesses = score.guesses[number];
  guesses.assign(1, {});
  for (int size = text.prompt_size + 1; size < text.size();) {
    request.tokens = tokens.first(size);
    draft.tree.reset();
    draft.frontier.assign(1, TokenTree::kRoot);
    const int asked = std::min(reading.stride, text.size() - size);
    for (const Token token : tokens.subspan(size, asked - 1)) {
      draft.frontier.push_back(draft.tree.vote(draft.frontier.back(), token, kTruthSlot, 1));
    }
    // A draft whose context has filled has nothing to go on from.
    const bool goes_on =
        reading.window != Drafter::kWhole && guesses.size() > 1 && drafter.backlog(request).current.size > 0;
    if (!drafter.read(request, goes_on ? Drafter::kGoOn : reading.window).ready) {
      fail("its cache has no room for ", size, " tokens");
    }
    drafter.propose(std::array{&draft}, kDrafterSlot);
    for (const int node : draft.frontier) {
      Guesses next = guesses_after(draft.tree, node);
      // Its context or its tree was full, or its text had gone another way. It starts again from here.
      if (next.empty() && node != TokenTree::kRoot) break;
      ++score.tokens;
      score.hits += !next.empty() && next[0].token == tokens[size] ? 1 : 0;
      guesses.push_back(std::move(next));
      sampler.advance(tokens[size++]);
    }
    drafter.observe(draft, tokens.first(size).subspan(request.size()));
    on_step(asked);
  }
}

}  // namespace brinco::sim
