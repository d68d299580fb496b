// What speculation must leave as it is: logits, stops, the ends of the context and the pairing of two models.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "core/scenes.h"
#include "draft/lookup_drafter.h"

namespace brinco::testing {
namespace {

using Logits = std::vector<std::vector<float>>;

// The logits after each token, from passes of `least` to `most` rows. With `decoys`, some rows are wrong branches.
Logits score(Backend& backend, const TinyModel& tiny, const std::vector<Token>& tokens, int least, int most,
             bool decoys) {
  const auto model = tiny.load(backend);
  Runner runner(backend, *model, {.pages = 24});
  KvSequence sequence(tiny.shape.context);
  Random random(5);
  Logits logits;
  for (int rows = least; logits.size() < tokens.size(); rows = rows == most ? least : rows + 1) {
    std::size_t next = logits.size();
    runner.kv().reserve(sequence, rows);
    runner.kv().add_trunk(sequence, {&tokens[next++], 1}, 1, runner.batch());
    std::vector<int> path = {KvCache::kAfterTrunk};
    for (int guess = 0; guess + 1 < rows && next < tokens.size(); ++guess) {
      if (decoys && random.chance(0.5)) {
        runner.kv().add_guess(sequence, random.between(0, 60), random.between(-1, guess - 1), true, runner.batch());
      } else {
        path.push_back(runner.kv().add_guess(sequence, tokens[next++], path.back(), true, runner.batch()));
      }
    }
    runner.run();
    for (const int guess : path) {
      const auto row = runner.logits(guess + 1);
      logits.emplace_back(row.begin(), row.end());
    }
    runner.kv().commit(sequence, path.back());
  }
  runner.kv().close(sequence);
  return logits;
}

int differing_rows(const Logits& a, const Logits& b) {
  int count = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    count += std::memcmp(a[i].data(), b[i].data(), a[i].size() * sizeof(float)) != 0 ? 1 : 0;
  }
  return count;
}

TEST(Output, SixHundredTokensScoreAlikeSinglyAndInChainsAndTrees) {
  const std::vector<Token> tokens = random_tokens(600, 67, 1);
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16, DType::kQ8_0, DType::kQ4_0}) {
    TinyModel model;
    model.shape.context = 640;
    is_quantised(type) ? void(model.format = type) : void(model.stored = type);
    const Logits expected = score(*make_reference_backend(), model, tokens, 1, 1, false);
    for (const std::string& set : supported_instruction_sets()) {
      SCOPED_TRACE(cat(dtype_name(type), " on ", set));
      EXPECT_EQ(differing_rows(expected, score(*make_cpu_backend(1, set), model, tokens, 1, 1, false)), 0);
      EXPECT_EQ(differing_rows(expected, score(*make_cpu_backend(1, set), model, tokens, 2, 17, false)), 0);
      EXPECT_EQ(differing_rows(expected, score(*make_cpu_backend(2, set), model, tokens, 2, 17, true)), 0);
    }
  }
}

std::vector<Job> eight_sampled_jobs() {
  std::vector<Job> jobs;
  for (int i = 0; i < 8; ++i) {
    jobs.push_back(make_job(random_tokens(20 + 9 * i, 9, i % 3), 60));
    jobs.back().sampling = {.temperature = 0.9F, .top_k = 12, .seed = 40U + i};
  }
  return jobs;
}

TEST(Output, ASeedGivesOneTextAloneAmongOthersAndPlain) {
  const TinyModel model;
  const std::vector<Job> jobs = eight_sampled_jobs();
  Rig rig(make_cpu_backend(2), model);
  rig.add_draft_model(with_noise(model, 0.1F));
  rig.add_drafter(make_lookup_drafter());
  const std::vector<Transcript> together = run_together(rig, jobs);
  int accepted = 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Transcript plain = run_plain(model, jobs[i]);
    EXPECT_EQ(first_difference(plain, together[i]), "");
    EXPECT_EQ(first_difference(plain, rig.run(jobs[i])), "");
    accepted += together[i].result.stats.accepted;
  }
  EXPECT_GT(accepted, 0);
}

TEST(Output, SeededTextUnderRejectionDependsOnTheRequestAlone) {
  const TinyModel model;
  std::vector<Job> jobs = eight_sampled_jobs();
  for (Job& job : jobs) job.speculation.accept = Accept::kRejection;
  // A draft's context of 0 stands for lookup, and one of 48 makes its window move.
  for (const int draft_context : {0, 48, 256}) {
    const auto run = [&](const std::vector<Job>& some, const RigOptions& options, int draft_pages) {
      Rig rig(make_cpu_backend(1), model, options);
      TinyModel draft = with_noise(model, 0.3F);
      draft.shape.context = draft_context;
      draft_context == 0 ? rig.add_drafter(make_lookup_drafter()) : rig.add_draft_model(draft, draft_pages);
      const std::vector<Transcript> cold = run_together(rig, some);
      const std::vector<Transcript> warm = run_together(rig, some);
      for (std::size_t i = 0; i < some.size(); ++i) EXPECT_EQ(first_difference(cold[i], warm[i]), "");
      return std::vector(cold);
    };
    SCOPED_TRACE(draft_context);
    const std::vector<Transcript> crowds[] = {run(jobs, {}, 64), run(jobs, {.context = 160, .pages = 5}, 64),
                                              run(jobs, {}, 8), run(jobs, {.max_rows = 7, .chunk = 3}, 64)};
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      const Transcript alone = run({jobs[i]}, {}, 64)[0];
      EXPECT_NE(alone.result.tokens, run_plain(model, jobs[i]).result.tokens);
      for (const auto& crowd : crowds) EXPECT_EQ(first_difference(alone, crowd[i]), "");
    }
  }
}

// A reply of distinct tokens, in chains of 8: the first round yields tokens 1 to 9, and the second 10 to 18.
class Stops : public ::testing::Test {
 protected:
  Stops() {
    job.sampling.presence_penalty = 1000;
    const Transcript whole = run_plain(model, job);
    truth = whole.all_tokens();
    reply = whole.result.tokens;
  }

  std::string spell(int first, int end) const {
    std::string text;
    for (int i = first; i < end; ++i) text += cat("<", reply[i], ">");
    return text;
  }

  // Also checks it against plain decoding, and the stream against the text.
  Result run(const RigOptions& options = {}) const {
    const Transcript guessed = run_guessed(model, job, truth, Guessing::kPerfect, options);
    EXPECT_EQ(first_difference(run_plain(model, job, options), guessed), "");
    std::string joined;
    for (const Chunk& chunk : guessed.chunks) joined += chunk.text;
    EXPECT_EQ(joined, guessed.result.text);
    EXPECT_EQ(guessed.chunks.size(), guessed.result.tokens.size());
    return guessed.result;
  }

  TinyModel model;
  Job job = make_job({1, 2, 3}, 30, 8);
  std::vector<Token> truth;
  std::vector<Token> reply;
};

TEST_F(Stops, EosAtEachOffsetEndsTextAndStatistics) {
  for (int at = 0; at <= 18; ++at) {
    SCOPED_TRACE(at);
    job.eos = {reply[at]};
    const Result result = run();
    EXPECT_EQ(result.finish_reason, FinishReason::kStop);
    EXPECT_EQ(result.text, spell(0, at));
    EXPECT_EQ(std::ssize(result.tokens), at + 1);
    EXPECT_EQ(result.stats.rounds, (at + 8) / 9);
    EXPECT_EQ(result.stats.accepted, at - at / 9);
  }
}

TEST_F(Stops, ARejectedEosStopsNothing) {
  Token eos = 0;
  while (std::ranges::count(reply, eos) > 0) ++eos;
  job.eos = {eos};
  for (int at = 1; at <= 8; ++at) {
    const Token right = std::exchange(truth[3 + at], eos);
    const Result result = run();
    EXPECT_EQ(result.tokens, reply);
    EXPECT_EQ(result.finish_reason, FinishReason::kLength);
    EXPECT_EQ(result.stats.drafted - result.stats.accepted, 9 - at);
    truth[3 + at] = right;
  }
}

TEST_F(Stops, TheEarlierOfAStopStringAndTheCapWins) {
  job.stop = {spell(4, 5)};
  for (int cap = 2; cap <= 8; ++cap) {
    job.max_tokens = cap;
    const Result result = run();
    EXPECT_EQ(result.finish_reason, cap < 5 ? FinishReason::kLength : FinishReason::kStop) << cap;
    EXPECT_EQ(result.text, spell(0, std::min(cap, 4)));
    EXPECT_EQ(std::ssize(result.tokens), std::min(cap, 5));
    EXPECT_EQ(result.stats.accepted, std::min(cap - 2, 4));
  }
}

TEST_F(Stops, AStopStringMaySpanTokensAndRounds) {
  for (int first = 6; first <= 10; ++first) {
    job.stop = {spell(first, first + 3).substr(1)};
    const Result result = run();
    EXPECT_EQ(result.text, spell(0, first) + "<");
    EXPECT_EQ(std::ssize(result.tokens), first + 3);
    EXPECT_EQ(result.finish_reason, FinishReason::kStop);
  }
}

TEST_F(Stops, TextThatOnlyStartsAStopStringIsKept) {
  job.stop = {spell(8, 11) + "?", spell(28, 30) + "?"};
  const Result result = run();
  EXPECT_EQ(result.text, spell(0, 30));
  EXPECT_EQ(result.finish_reason, FinishReason::kLength);
}

TEST_F(Stops, ACapInsideACharacterLeavesValidText) {
  RigOptions options{.pieces = std::vector<std::string>(67, "a")};
  const std::string face = "\xf0\x9f\x98\x80";
  for (int i = 0; i < 4; ++i) options.pieces[reply[1 + i]] = face.substr(i, 1);
  for (int cap = 2; cap <= 5; ++cap) {
    job.max_tokens = cap;
    EXPECT_EQ(run(options).text, "a" + (cap == 5 ? face : "\xef\xbf\xbd"));
  }
}

TEST(ContextEdges, GuessesStopAtTheEndOfTheContext) {
  for (const char* family : {"llama", "gpt2"}) {
    TinyModel model{.family = family};
    model.shape = {2, 48, 50, 4, 4, 12, 67, 64};
    for (int size = 55; size <= 63; ++size) {
      const Job job = make_job(random_tokens(size, 67, size), 100, 8);
      const Transcript plain = run_plain(model, job);
      EXPECT_EQ(plain.all_tokens().size(), 64U);
      EXPECT_EQ(plain.result.finish_reason, FinishReason::kLength);
      for (const Guessing guessing : {Guessing::kPerfect, Guessing::kGarbage}) {
        const Transcript guessed = run_guessed(model, job, plain.all_tokens(), guessing, {.pages = 2});
        EXPECT_EQ(first_difference(plain, guessed), "") << family << size;
        EXPECT_EQ(guessed.result.stats.drafted > 0, size < 62);
      }
    }
  }
}

TEST(ContextEdges, ADraftWithAShortContextSaysSo) {
  const TinyModel model;
  TinyModel draft = model;
  draft.shape.context = 32;
  for (const int chain : {0, 4}) {
    Rig rig(make_cpu_backend(1), model);
    rig.add_draft_model(draft);
    const Job job = make_job(random_tokens(10, 67, 1), 300, chain);
    const Transcript guessed = rig.run(job);
    EXPECT_EQ(first_difference(run_plain(model, job), guessed), "");
    EXPECT_NE(guessed.result.fallback.find("context holds 32 tokens"), std::string::npos) << guessed.result.fallback;
    EXPECT_EQ(rig.run(make_job({1, 2}, 10, chain)).result.fallback, "");
  }
}

TEST(ContextEdges, ASlidingWindowShorterThanTheChain) {
  const Job job = make_job(random_tokens(20, 67, 1), 100, 12);
  const TinyModel model{.family = "mistral", .window = 8};
  const Transcript plain = run_plain(model, job);
  ASSERT_NE(plain.logits[0], run_plain({.family = "mistral"}, job).logits[0]);
  const Transcript guessed = run_guessed(model, job, plain.all_tokens(), Guessing::kHalfWrong);
  EXPECT_EQ(first_difference(plain, guessed), "");
  EXPECT_NEAR(2 * guessed.result.stats.accepted, guessed.result.stats.drafted, 3);
  EXPECT_GT(guessed.result.stats.accepted, 70);
}

TEST(Prefixes, BothModelsReadOnlyTheTailOfARepeatedPrompt) {
  TinyModel model;
  model.shape.context = 2100;
  Rig rig(make_cpu_backend(1), model, {.pages = 160});
  rig.add_draft_model(with_noise(model, 0.1F), 160);
  const Job job = make_job(random_tokens(2000, 67, 1), 10, 3);
  const Transcript first = rig.run(job);
  EXPECT_EQ(first.result.stats.cached_tokens, 0);
  EXPECT_EQ(first.result.stats.draft_read_tokens, 2000);
  const Transcript second = rig.run(job);
  EXPECT_EQ(first_difference(first, second), "");
  EXPECT_EQ(second.result.stats.cached_tokens, 1999);
  EXPECT_LE(second.result.stats.draft_read_tokens, 1);
  EXPECT_EQ(second.result.stats.accepted, first.result.stats.accepted);
}

TEST(Pairing, EmbeddingsMayBePaddedEitherWay) {
  const TinyModel model;
  Job job = make_job({1, 66, 3}, 40, 3);
  job.sampling = {.temperature = 1, .logit_bias = {{66, 5.0F}}};
  const Transcript plain = run_plain(model, job);
  ASSERT_GT(std::ranges::count(plain.result.tokens, 66), 0);
  for (const int vocab : {60, 96}) {
    TinyModel draft = model;
    draft.shape.vocab = vocab;
    Rig rig(make_cpu_backend(1), model);
    rig.add_draft_model(draft);
    const Transcript guessed = rig.run(job);
    EXPECT_EQ(first_difference(plain, guessed), "");
    EXPECT_EQ(guessed.result.fallback, "");
    EXPECT_GT(guessed.result.stats.drafted, 0);
  }
}

TEST(Lookup, GuessesFromThePredictionAndFromEarlierReplies) {
  Rig rig(make_cpu_backend(1), {});
  rig.add_drafter(make_lookup_drafter());
  Job job = make_job({64, 65, 66}, 50, 8);
  // No token comes twice, so the request itself gives nothing to look up.
  job.sampling = {.presence_penalty = 1000, .logit_bias = {{64, -1e4F}, {65, -1e4F}, {66, -1e4F}}};
  const Result first = rig.run(job).result;
  EXPECT_EQ(first.stats.accepted, 0);
  const Transcript again = rig.run(job);
  EXPECT_GT(again.result.stats.accepted, 40);
  EXPECT_TRUE(again.chunks[1].guessed_by.lookup && !again.chunks[1].guessed_by.model);
  rig.core().forget();
  EXPECT_EQ(rig.run(job).result.stats.accepted, 0);
  rig.core().forget();
  job.prediction = first.tokens;
  EXPECT_GT(rig.run(job).result.stats.accepted, 40);
}

TEST(Drafters, TheNextTurnGoesOnInTheDraftsWindow) {
  const auto backend = make_reference_backend();
  const TinyModel tiny;
  const auto model = tiny.load(*backend);
  Runner runner(*backend, *model, {.pages = 32, .idle_pages = 32});
  ModelDrafter drafter(runner, TokenMap(tiny.shape.vocab, tiny.shape.vocab));
  const auto turn = [&](std::span<const Token> tokens, int window) {
    const auto size = static_cast<int>(tokens.size());
    const RequestView request{.tokens = tokens, .prompt_size = size, .max_size = size};
    const Drafter::Backlog backlog = drafter.backlog(request);
    const Drafter::ReadResult read = drafter.read(request, window);
    EXPECT_TRUE(read.ready);
    drafter.release(request);
    return std::tuple{backlog.current.size, backlog.current.unread, read.prompt_tokens};
  };
  const std::vector<Token> text = random_tokens(200, tiny.shape.vocab, 1);
  EXPECT_EQ(turn(std::span(text).first(150), 60), std::tuple(0, 0, 64));
  EXPECT_EQ(turn(text, Drafter::kGoOn), std::tuple(114, 51, 51));
  EXPECT_EQ(turn(random_tokens(200, tiny.shape.vocab, 2), 60), std::tuple(0, 0, 64));
}

class ThrowingDrafter final : public Drafter {
 public:
  ThrowingDrafter(std::string where, int& throws) : where_(std::move(where)), throws_(throws) {}
  DrafterTraits traits() const override { return {.name = "throwing", .cost = DrafterCost::kModel}; }
  Backlog backlog(const RequestView&) override { return reach("backlog"), Backlog{{1, 1}, {1, 1}}; }
  ReadResult read(const RequestView&, int) override { return reach("read"), ReadResult{}; }
  void propose(std::span<Draft* const> drafts, int slot) override {
    for (Draft* draft : drafts) draft->tree.vote(draft->frontier[0], 1, slot, 0.9F);
    reach("propose");
  }
  void observe(const Draft&, std::span<const Token>) override { reach("observe"); }
  void release(const RequestView&) override { reach("release"); }

 private:
  void reach(std::string_view method) {
    if (method == where_ && throws_++ == 0) fail("it broke");
  }
  std::string where_;
  int& throws_;
};

class Throwing : public ::testing::TestWithParam<const char*> {};

TEST_P(Throwing, CostsOnlyTime) {
  const std::string where = GetParam();
  for (const int chain : {0, 3}) {
    if (where == "backlog" && chain > 0) continue;  // only the controller asks for it
    int throws = 0;
    Rig rig(make_cpu_backend(1), {});
    rig.add_drafter(std::make_unique<ThrowingDrafter>(where, throws), CostModel::linear(1e-3, 1e-5));
    const Job job = make_job({1, 2, 3}, 30, chain);
    Transcript guessed;
    rig.core().submit(job, guessed);
    while (!rig.core().idle()) EXPECT_NO_THROW(rig.step());
    EXPECT_GT(throws, 0);
    EXPECT_EQ(first_difference(run_plain({}, job), guessed), "");
    EXPECT_EQ(guessed.result.fallback, where == "release" ? "" : "the throwing drafter failed: it broke");
  }
}

INSTANTIATE_TEST_SUITE_P(Drafters, Throwing, ::testing::Values("backlog", "read", "propose", "observe", "release"),
                         [](const auto& test) { return std::string(test.param); });

}  // namespace
}  // namespace brinco::testing
