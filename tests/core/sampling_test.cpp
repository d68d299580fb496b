// The sampler against a naive model of its settings, and both acceptance rules against exact enumeration.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/scenes.h"
#include "draft/lookup_drafter.h"

namespace brinco::testing {
namespace {

// Each token's chance: bias, penalties, temperature, top-k, top-p, min-p.
std::vector<double> naive_chances(const std::vector<float>& logits, const SamplerSettings& settings,
                                  std::span<const Token> prompt, std::span<const Token> reply) {
  const auto vocab = static_cast<int>(logits.size());
  std::vector<double> scores(logits.begin(), logits.end());
  for (const auto& [token, bias] : settings.logit_bias) scores[token] += bias;
  for (Token token = 0; token < vocab; ++token) {
    double& score = scores[token];
    const auto uses = static_cast<double>(std::ranges::count(reply, token));
    if (uses > 0 || std::ranges::count(prompt, token) > 0) {
      score = score > 0 ? score / settings.repetition_penalty : score * settings.repetition_penalty;
    }
    if (uses > 0) score -= settings.presence_penalty + uses * settings.frequency_penalty;
  }
  std::vector<Token> ranked(vocab);
  std::iota(ranked.begin(), ranked.end(), 0);
  std::sort(ranked.begin(), ranked.end(), [&](Token a, Token b) { return scores[a] > scores[b]; });
  std::vector<double> chances(vocab);
  chances[ranked[0]] = 1;
  if (settings.temperature == 0) return chances;

  const auto normalise = [&] {
    const double total = std::accumulate(chances.begin(), chances.end(), 0.0);
    for (double& chance : chances) chance /= total;
  };
  for (int i = 0; i < (settings.top_k > 0 ? settings.top_k : vocab); ++i) {
    chances[ranked[i]] = std::exp((scores[ranked[i]] - scores[ranked[0]]) / settings.temperature);
  }
  normalise();
  double before = 0;
  for (const Token token : ranked) {
    const double chance = chances[token];
    if (before >= settings.top_p || chance < settings.min_p * chances[ranked[0]]) chances[token] = 0;
    before += chance;
  }
  normalise();
  return chances;
}

// Pearson's statistic in standard deviations above its mean (Wilson and Hilferty), with rare outcomes pooled.
// Infinite if an impossible outcome came up.
double surprise(const std::vector<double>& chances, const std::vector<int>& counts) {
  const double draws = std::accumulate(counts.begin(), counts.end(), 0.0);
  double statistic = 0;
  double freedom = -1;
  double rare_expected = 0;
  double rare_count = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const double expected = chances[i] * draws;
    if (expected == 0 && counts[i] > 0) return std::numeric_limits<double>::infinity();
    if (expected < 5) {
      rare_expected += expected, rare_count += counts[i];
    } else {
      statistic += std::pow(counts[i] - expected, 2) / expected, ++freedom;
    }
  }
  if (rare_expected >= 5) statistic += std::pow(rare_count - rare_expected, 2) / rare_expected, ++freedom;
  const double variance = 2 / (9 * freedom);
  return (std::cbrt(statistic / freedom) - 1 + variance) / std::sqrt(variance);
}

constexpr double kMostSurprise = 4;

TEST(Settings, PenaltiesAndBiasActAsDefinedOnEveryGuessedToken) {
  const TinyModel model;
  Job job = make_job(random_tokens(25, 67, 3), 120, 8);
  const std::vector<Token> neutral = run_plain(model, job).result.tokens;
  const std::map<Token, float> bias = {{job.prompt[0], 4.0F}, {job.prompt[1], 3.0F}, {neutral[0], -100.0F}};
  const SamplerSettings all[] = {
      {.repetition_penalty = 1.6F},
      {.repetition_penalty = 0.7F},
      {.presence_penalty = 1.5F},
      {.frequency_penalty = 0.5F},
      {.logit_bias = bias},
      {.repetition_penalty = 1.5F, .presence_penalty = 0.7F, .frequency_penalty = 0.2F, .logit_bias = bias}};
  for (const SamplerSettings& settings : all) {
    SCOPED_TRACE(&settings - all);
    job.sampling = settings;
    const Transcript plain = run_plain(model, job);
    const Transcript guessed = run_guessed(model, job, plain.all_tokens());
    EXPECT_EQ(first_difference(plain, guessed), "");
    EXPECT_GT(guessed.result.stats.accepted, 100);
    const std::vector<Token>& reply = guessed.result.tokens;
    EXPECT_NE(reply, neutral);
    for (std::size_t i = 0; i < reply.size(); ++i) {
      ASSERT_EQ(naive_chances(guessed.logits[i], settings, job.prompt, std::span(reply).first(i))[reply[i]], 1) << i;
    }
  }
}

TEST(Settings, LogprobsAreTheModelsOwn) {
  const TinyModel model;
  Job job = make_job({4, 5, 6}, 30, 8);
  job.sampling = {.temperature = 0.6F, .top_k = 4, .presence_penalty = 2, .logit_bias = {{7, 3.0F}}};
  job.logprobs = 3;
  const Transcript plain = run_plain(model, job);
  const Transcript guessed = run_guessed(model, job, plain.all_tokens());
  EXPECT_EQ(first_difference(plain, guessed), "");
  ASSERT_EQ(guessed.result.logprobs.size(), 30U);

  Job scoring = make_job(plain.all_tokens(), 0);
  scoring.prompt_logprobs = true;
  const Result scored = run_plain(model, scoring).result;
  ASSERT_EQ(scored.prompt_logprobs.size(), 32U);
  for (int i = 0; i < 30; ++i) {
    std::vector<double> chances = naive_chances(plain.logits[i], {.temperature = 1}, {}, {});
    const Logprobs& logprobs = guessed.result.logprobs[i];
    EXPECT_EQ(logprobs.chosen.token, plain.result.tokens[i]);
    EXPECT_NEAR(logprobs.chosen.logprob, std::log(chances[logprobs.chosen.token]), 1e-5);
    EXPECT_EQ(logprobs.chosen.logprob, scored.prompt_logprobs[2 + i].chosen.logprob);
    ASSERT_EQ(logprobs.top.size(), 3U);
    for (const TokenLogprob& entry : logprobs.top) {
      EXPECT_EQ(entry.token, std::ranges::max_element(chances) - chances.begin());
      EXPECT_NEAR(entry.logprob, std::log(std::exchange(chances[entry.token], 0)), 1e-5);
    }
  }
}

TEST(Settings, TruncationsApplyInOrderOnLongAndShortLists) {
  Random random(2);
  std::vector<float> logits(600);
  for (float& logit : logits) logit = static_cast<float>(8 * random.uniform());
  Sampler::Scratch scratch(600);
  for (const int top_k : {0, 40, 300}) {
    const SamplerSettings settings{.temperature = 1.7F, .top_k = top_k, .top_p = 0.7F, .min_p = 0.2F};
    Sampler sampler(settings, {}, 600);
    std::vector<int> counts(600);
    for (int i = 0; i < 5000; ++i, sampler.advance(0)) ++counts[sampler.pick(logits, scratch)];
    EXPECT_LT(surprise(naive_chances(logits, settings, {}, {}), counts), kMostSurprise) << top_k;
  }
}

TEST(Noise, NeverLiftsAStrayTokenOverADominantOne) {
  constexpr int kVocab = 150000;
  // Near enough to the top that every token gets noise. All the others together have a chance of 1e-8.
  std::vector<float> logits(kVocab, -30);
  logits[123456] = 0;
  Sampler::Scratch scratch(kVocab);
  Sampler sampler({.temperature = 1}, {}, kVocab);
  for (int i = 0; i < 400; ++i, sampler.advance(0)) ASSERT_EQ(sampler.pick(logits, scratch), 123456);
  for (int i = 0; i < 50; ++i, sampler.advance(0)) ASSERT_EQ(sampler.resolve(logits, i, {}, scratch), 123456);
  EXPECT_GT(to_uniform(0), 0.0);
  EXPECT_LT(to_uniform(~std::uint64_t{0}), 1.0);
}

// Draws from fixed logits. Unless `honest`, it reports their distribution from before top-k.
class FixedDrafter final : public Drafter {
 public:
  explicit FixedDrafter(bool honest) : honest_(honest) {}
  DrafterTraits traits() const override { return {.name = "fixed"}; }

  void propose(std::span<Draft* const> drafts, int slot) override {
    for (Draft* draft : drafts) {
      const int node = draft->frontier[0];
      std::vector<Candidate> all(8);
      for (Token token = 0; token < 8; ++token) all[token] = {token, -0.05F * static_cast<float>(token)};
      std::vector<Candidate> cut = all;
      std::vector<TokenChance>& q = draft->proposals[draft->tree[node].depth];
      const Sampler::Fork fork(*draft->request.sampler, draft->tree.path(node));
      const Token token = fork.draw(fork.process(cut), q);
      if (!honest_) fork.draw(all, q);
      draft->tree.vote(node, token, slot, 1);
    }
  }

 private:
  bool honest_;
};

const TinyModel kEightTokens{.shape = {1, 16, 16, 2, 1, 8, 8, 64}};

// How far the first three tokens of many replies stray from their exact distribution.
double reply_surprise(Rig& rig, const SamplerSettings& settings, Accept accept) {
  const std::vector<Token> prompt = {0, 1, 2, 3, 4, 5, 6, 7, 0, 2, 4, 6, 1, 3, 5, 7, 3};
  std::vector<double> chances = {1};
  for (int length = 0; length < 3; ++length) {
    std::vector<double> longer;
    for (int prefix = 0; prefix < std::ssize(chances); ++prefix) {
      Job job = make_job(prompt, 1);
      for (int i = length - 1; i >= 0; --i) job.prompt.push_back(prefix >> (3 * i) & 7);
      const auto reply = std::span<const Token>(job.prompt).last(length);
      for (const double chance : naive_chances(rig.run(job).logits[0], settings, prompt, reply)) {
        longer.push_back(chances[prefix] * chance);
      }
    }
    chances = longer;
  }

  // The fourth token lets the second and the third be guessed.
  Job job = make_job(prompt, 4, 2);
  job.sampling = settings;
  job.speculation.accept = accept;
  std::vector<int> counts(512);
  int drafted = 0;
  int accepted = 0;
  for (job.sampling.seed = 0; job.sampling.seed < 3000; ++job.sampling.seed) {
    const Result result = rig.run(job).result;
    ++counts[result.tokens.at(0) * 64 + result.tokens.at(1) * 8 + result.tokens.at(2)];
    drafted += result.stats.drafted;
    accepted += result.stats.accepted;
  }
  EXPECT_GT(accepted, 100);
  EXPECT_GT(drafted - accepted, 100);
  return surprise(chances, counts);
}

TEST(Distribution, EachTruncationDrafterAndRuleMatchesEnumeration) {
  const SamplerSettings all[] = {
      {.temperature = 1.5F},
      {.temperature = 1.5F, .top_k = 3},
      {.temperature = 1.5F, .top_p = 0.8F},
      {.temperature = 1.5F, .min_p = 0.2F},
      {.temperature = 2, .top_k = 6, .top_p = 0.9F, .min_p = 0.1F, .repetition_penalty = 1.2F, .presence_penalty = 1}};
  for (const SamplerSettings& settings : all) {
    for (const bool lookup : {false, true}) {
      for (const Accept accept : {Accept::kCoupled, Accept::kRejection}) {
        Rig rig(make_cpu_backend(1), kEightTokens, {.pages = 8});
        lookup ? rig.add_drafter(make_lookup_drafter()) : rig.add_draft_model(with_noise(kEightTokens, 0.5F), 8);
        EXPECT_LT(reply_surprise(rig, settings, accept), kMostSurprise)
            << "settings " << &settings - all << ", lookup " << lookup << ", rule " << static_cast<int>(accept);
      }
    }
  }
}

TEST(Distribution, ABridgedDraftMatchesEnumerationUnderBothRules) {
  for (const Accept accept : {Accept::kCoupled, Accept::kRejection}) {
    Rig rig(make_cpu_backend(1), kEightTokens, {.pages = 8});
    rig.add_bridged_draft(with_noise(kEightTokens, 0.5F), 3, false, 8);
    EXPECT_LT(reply_surprise(rig, {.temperature = 1.5F, .top_k = 5}, accept), kMostSurprise);
  }
}

TEST(Distribution, TheCheckCatchesAProposalTakenBeforeTopK) {
  for (const bool honest : {true, false}) {
    Rig rig(make_cpu_backend(1), kEightTokens, {.pages = 8});
    rig.add_drafter(std::make_unique<FixedDrafter>(honest));
    const double found = reply_surprise(rig, {.temperature = 1.5F, .top_k = 3}, Accept::kRejection);
    EXPECT_EQ(found < kMostSurprise, honest) << found;
  }
}

}  // namespace
}  // namespace brinco::testing
