// Requests that share an engine: who gets rows, what is kept apart, and what a result says of it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <numeric>

#include "core/scenes.h"
#include "draft/lookup_drafter.h"

namespace brinco::testing {
namespace {

using ::testing::HasSubstr;

TinyModel long_model() {
  TinyModel model;
  model.shape.context = 1024;
  return model;
}

Job plain_job(std::vector<Token> prompt, int max_tokens) {
  Job job = make_job(std::move(prompt), max_tokens);
  job.speculation.enabled = false;
  return job;
}

// The rows of one more step.
int step_rows(Rig& rig) {
  const std::uint64_t before = rig.core().status().rows;
  rig.step();
  return static_cast<int>(rig.core().status().rows - before);
}

TEST(Load, APromptTakesFewerRowsWhileAnotherRequestIsDecoding) {
  // A pass of 41 rows takes three times as long as one.
  Rig rig(make_cpu_backend(1), long_model(), {.row_cost = 0.05});
  Transcript reply;
  Transcript reader;
  rig.core().submit(plain_job({1, 2, 3}, 5), reply);
  rig.step();
  rig.core().submit(plain_job(random_tokens(900, 67, 1), 1), reader);
  while (!reply.ended) {
    const std::size_t tokens = reply.chunks.size();
    const int rows = step_rows(rig);
    EXPECT_EQ(reply.chunks.size(), tokens + 1);
    EXPECT_GE(rows, 24);
    EXPECT_LE(rows, 41);
  }
  EXPECT_EQ(step_rows(rig), 128);
  rig.core().cancel(reader);
}

TEST(Load, AShortPromptOvertakesALongOneWhoseTwinWaitsForItsPrefix) {
  Rig rig(make_cpu_backend(1), long_model());
  const Job long_job = plain_job(random_tokens(900, 67, 1), 4);
  const Job short_job = plain_job(random_tokens(20, 67, 2), 1);
  std::vector<Transcript> heard(3);
  rig.core().submit(long_job, heard[0]);
  rig.core().submit(long_job, heard[1]);
  rig.core().submit(short_job, heard[2]);
  rig.step();
  EXPECT_TRUE(heard[2].ended);
  EXPECT_EQ(rig.core().status().running, 1);
  EXPECT_EQ(rig.core().status().waiting, 1);
  while (!rig.core().idle()) rig.step();
  EXPECT_GT(heard[1].result.stats.cached_tokens, 700);
  EXPECT_EQ(first_difference(run_plain(long_model(), long_job), heard[0]), "");
  EXPECT_EQ(first_difference(heard[0], heard[1]), "");
  EXPECT_EQ(first_difference(run_plain(long_model(), short_job), heard[2]), "");
  EXPECT_EQ(rig.core().status().used_pages, 0);
}

TEST(Load, AStreamOfShortPromptsDoesNotStarveALongOne) {
  Rig rig(make_cpu_backend(1), long_model());
  Transcript reader;
  std::deque<Transcript> others;
  rig.core().submit(plain_job(random_tokens(640, 67, 1), 1), reader);
  int steps = 0;
  for (; !reader.ended; ++steps) {
    for (int i = 0; i < 4; ++i) {
      rig.core().submit(plain_job(random_tokens(40, 67, 2 + others.size()), 1), others.emplace_back());
    }
    rig.step();
  }
  EXPECT_LE(steps, 640 / 64);
  for (Transcript& other : others) rig.core().cancel(other);
}

TEST(Load, TenantsShareNeitherPrefixesNorRememberedReplies) {
  for (const char* family : {"llama", "t5"}) {
    SCOPED_TRACE(family);
    Random random(3);
    const TinyModel model = TinyModel::random(family, random);
    Rig rig(make_cpu_backend(1), model, {.context = 200});
    rig.add_draft_model(with_noise(model, 0.1F));
    rig.add_drafter(make_lookup_drafter());
    const auto run = [&](std::uint64_t tenant, const char* drafter) {
      Job job = make_job(random_tokens(100, model.shape.vocab, 1), 40, 4);
      job.sampling = {.temperature = 50, .seed = 1};  // so that the reply does not repeat itself
      job.speculation.drafters = {drafter};
      job.tenant = tenant;
      return rig.run(job).result.stats;
    };
    EXPECT_LT(run(11, "lookup").accepted, 8);
    EXPECT_GT(run(11, "lookup").accepted, 24);
    const Stats stranger = run(12, "lookup");
    EXPECT_LT(stranger.accepted, 8);
    EXPECT_EQ(stranger.cached_tokens, 0);
    EXPECT_GT(run(11, "lookup").cached_tokens, 90);

    EXPECT_GT(run(11, "model").draft_read_tokens, 90);
    EXPECT_LT(run(11, "model").draft_read_tokens, 10);
    EXPECT_GT(run(12, "model").draft_read_tokens, 90);
  }
}

TEST(Load, APredictionsGuessesAreCountedAsRightOrWrong) {
  const TinyModel model;
  Job job = make_job(random_tokens(20, 67, 1), 41, 4);
  job.sampling = {.temperature = 50, .seed = 1};
  const Transcript plain = run_plain(model, job);
  const auto run = [&](std::vector<Token> prediction) {
    Rig rig(make_cpu_backend(1), model);
    rig.add_drafter(make_lookup_drafter());
    job.prediction = std::move(prediction);
    Transcript heard = rig.run(job);
    EXPECT_EQ(first_difference(plain, heard), "");
    const Stats& stats = heard.result.stats;
    EXPECT_EQ(std::ranges::count_if(heard.chunks, [](const Chunk& one) { return one.guessed_by.prediction; }),
              stats.prediction_accepted);
    EXPECT_EQ(std::accumulate(stats.accepted_at.begin(), stats.accepted_at.end(), 0), stats.accepted);
    EXPECT_EQ(heard.chunks.back().round, stats.rounds);
    return stats;
  };
  const Stats right = run(plain.result.tokens);
  EXPECT_EQ(right.prediction_accepted, 32);
  EXPECT_EQ(right.prediction_rejected, 0);
  EXPECT_EQ(right.accepted_at, std::vector<int>(4, 8));

  std::vector<Token> half = plain.result.tokens;
  for (Token& token : std::span(half).subspan(18)) token = (token + 1) % 67;
  const Stats mixed = run(half);
  EXPECT_GE(mixed.prediction_accepted, 14);
  EXPECT_LT(mixed.prediction_accepted, 20);
  EXPECT_GT(mixed.prediction_rejected, 0);

  const Stats none = run({});
  EXPECT_EQ(none.prediction_accepted + none.prediction_rejected, 0);
}

TEST(Load, PreemptionsAreCountedAndChangeNothing) {
  const TinyModel model;
  Rig rig(make_cpu_backend(1), model, {.context = 128, .pages = 5});
  const std::vector<Job> jobs = {plain_job({1, 2}, 120), plain_job({3, 4}, 120)};
  const std::vector<Transcript> heard = run_together(rig, jobs);
  EXPECT_EQ(heard[0].result.stats.preemptions, 0);
  EXPECT_GT(heard[1].result.stats.preemptions, 0);
  EXPECT_EQ(heard[1].result.stats.cached_tokens, 0);
  EXPECT_EQ(first_difference(run_plain(model, jobs[1]), heard[1]), "");
}

TEST(Load, GuessesGiveWayAsLoadRisesAndTheResultSaysSo) {
  const TinyModel model;
  const auto run = [&](int clients) {
    // Rows are nearly free at first, but a crowd pays for each.
    Rig rig(make_cpu_backend(1), model, {.pages = 200, .row_cost = 0.1});
    std::vector<Job> jobs(clients, make_job(random_tokens(8, 67, 1), 60));
    const std::vector<Token> truth = run_plain(model, jobs[0]).all_tokens();
    const Truth known = [&](const RequestView&) { return std::span<const Token>(truth); };
    rig.add_drafter(make_scripted_drafter(Guessing::kHalfWrong, known, model.shape.vocab, 0, DrafterCost::kModel),
                    CostModel::linear(0.02, 0.05));
    return run_together(rig, jobs).back().result;
  };
  const Result alone = run(1);
  EXPECT_GT(alone.stats.accepted, 20);
  EXPECT_EQ(alone.held_back, "");
  const Result crowded = run(48);
  EXPECT_LT(crowded.stats.drafted, alone.stats.drafted / 4);
  EXPECT_THAT(crowded.held_back, HasSubstr("gave way to other requests"));
}

TEST(Load, GuessesGiveWayToPromptsThatWaitButNotToOneThatIsBeingRead) {
  const TinyModel model = long_model();
  const Job job = make_job(random_tokens(8, 67, 1), 20);
  const std::vector<Token> truth = run_plain(model, job).all_tokens();
  const auto drafted_beside = [&](int prompts) {
    Rig rig(make_cpu_backend(1), model, {.pages = 200, .row_cost = 0.05});
    const Truth known = [&](const RequestView&) { return std::span<const Token>(truth); };
    rig.add_drafter(make_scripted_drafter(Guessing::kHalfWrong, known, model.shape.vocab, 0, DrafterCost::kModel),
                    CostModel::linear(0.02, 0.05));
    Transcript reply;
    std::vector<Transcript> readers(prompts);
    rig.core().submit(job, reply);
    rig.step();
    for (int i = 0; i < prompts; ++i) rig.core().submit(plain_job(random_tokens(900, 67, 2 + i), 1), readers[i]);
    while (!reply.ended) rig.step();
    for (Transcript& reader : readers) rig.core().cancel(reader);
    return reply.result.stats.drafted;
  };
  const int beside_one = drafted_beside(1);
  EXPECT_GT(beside_one, 10);
  EXPECT_LT(drafted_beside(2), beside_one / 4);
}

}  // namespace
}  // namespace brinco::testing
