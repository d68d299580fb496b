// What is particular to a model with an encoder: how its input is cached, scheduled, looked up and shown to a draft.
#include <gtest/gtest.h>

#include "core/scenes.h"
#include "draft/lookup_drafter.h"

namespace brinco::testing {
namespace {

const TinyModel kT5{.family = "t5"};
constexpr int kContext = 256;

Job input_of(int tokens, std::uint64_t seed, int max_tokens, int chain = 0) {
  Job job = make_job(random_tokens(tokens, kT5.shape.vocab, seed), max_tokens, chain);
  job.sampling = {.temperature = 1, .seed = seed};
  return job;
}

TEST(Encoder, AnInputIsReusedWholeOrNotAtAll) {
  Rig rig(make_cpu_backend(1), kT5, {.context = kContext});
  rig.add_draft_model(kT5);
  Job job = input_of(100, 1, 10, 3);
  const Transcript first = rig.run(job);
  EXPECT_EQ(first.result.prompt_tokens, job.prompt);
  EXPECT_EQ(first.result.stats.cached_tokens, 0);
  EXPECT_EQ(first.result.stats.draft_read_tokens, 100);
  EXPECT_EQ(first.result.stats.accepted, first.result.stats.drafted) << "the draft is the target";

  const Transcript again = rig.run(job);
  EXPECT_EQ(first_difference(first, again), "");
  EXPECT_EQ(again.result.stats.cached_tokens, 100);
  EXPECT_EQ(again.result.stats.draft_read_tokens, 0);

  job.prompt.back() = (job.prompt.back() + 1) % kT5.shape.vocab;
  const Transcript changed = rig.run(job);
  EXPECT_EQ(changed.result.stats.cached_tokens, 0);
  EXPECT_NE(changed.logits[0], first.logits[0]);
}

TEST(Encoder, AStepReadsOneLongInputOrSeveralShortOnes) {
  for (const auto& [tokens, started] : {std::pair{150, 1}, {10, 3}}) {
    std::vector<Transcript> transcripts(3);
    Rig rig(make_cpu_backend(1), kT5, {.context = kContext});
    for (int i = 0; i < 3; ++i) rig.core().submit(input_of(tokens, i, 10), transcripts[i]);
    rig.step();
    for (int i = 0; i < 3; ++i) EXPECT_EQ(transcripts[i].chunks.size(), i < started ? 1U : 0U);
  }
}

TEST(Encoder, TheFirstTokenDoesNotWaitForTheDraft) {
  Rig rig(make_cpu_backend(1), kT5, {.context = kContext});
  rig.add_draft_model(kT5);
  EXPECT_EQ(rig.run(input_of(100, 1, 1, 3)).result.stats.draft_read_tokens, 0);
}

TEST(Encoder, RejectionGivesTheSameTextAloneAndWhenPagesRunOut) {
  std::vector<Job> jobs;
  for (int i = 0; i < 4; ++i) {
    jobs.push_back(input_of(33 + 20 * i, i, 100));
    jobs.back().speculation.accept = Accept::kRejection;
  }
  Rig crowded(make_cpu_backend(1), kT5, {.context = kContext, .pages = 9});
  crowded.add_draft_model(with_noise(kT5, 0.3F), 12);
  const std::vector<Transcript> together = run_together(crowded, jobs);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    Rig alone(make_cpu_backend(1), kT5, {.context = kContext});
    alone.add_draft_model(with_noise(kT5, 0.3F));
    EXPECT_EQ(first_difference(alone.run(jobs[i]), together[i]), "");
    EXPECT_GT(together[i].result.stats.accepted, 0);
    EXPECT_LT(together[i].result.stats.accepted, together[i].result.stats.drafted);
  }
}

TEST(Encoder, LookupDraftsFromTheInput) {
  // Bias and penalty dictate a reply that counts up, whatever the input.
  Job job = make_job({}, 20);
  job.sampling.presence_penalty = 1e5F;
  for (Token token = 0; token < 20; ++token) job.sampling.logit_bias[token] = 100.0F * static_cast<float>(30 - token);
  const auto accepted = [&](std::vector<Token> input) {
    Rig rig(make_cpu_backend(1), kT5, {.context = kContext});
    rig.add_drafter(make_lookup_drafter());
    job.prompt = std::move(input);
    return rig.run(job).result.stats.accepted;
  };
  EXPECT_EQ(accepted({50, 51, 52}), 0);
  EXPECT_GE(accepted({50, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 51}), 14);
}

TEST(Encoder, ADraftReadsNoMoreThanItsWindowAndKeepsWhatItHasEncoded) {
  const auto backend = make_cpu_backend(1);
  const auto model = kT5.load(*backend);
  Runner runner(*backend, *model, {.pages = 32, .idle_pages = 32});
  ModelDrafter drafter(runner, TokenMap(kT5.shape.vocab, kT5.shape.vocab));
  const std::vector<Token> text = random_tokens(300, kT5.shape.vocab, 1);
  RequestView request{.tokens = std::span(text).first(204), .prompt_size = 200, .max_size = 300};
  EXPECT_EQ(drafter.backlog(request).current.size, 0);
  EXPECT_EQ(drafter.backlog(request).whole.unread, 205) << "the input, the start token and the reply";
  const auto encoded = [&](int window) {
    const Drafter::ReadResult read = drafter.read(request, window);
    EXPECT_TRUE(read.ready);
    EXPECT_EQ(read.notice, "");
    drafter.check_pages();
    return read.prompt_tokens;
  };
  EXPECT_EQ(encoded(48), 44);
  EXPECT_EQ(drafter.backlog(request).current.unread, 5);
  EXPECT_EQ(drafter.backlog(request).whole.unread, 205);
  EXPECT_EQ(encoded(Drafter::kGoOn), 0);
  request.tokens = text;
  EXPECT_EQ(encoded(12), 0);
  EXPECT_EQ(drafter.backlog(request).current.unread, 7);
  EXPECT_EQ(encoded(Drafter::kWhole), 200);
  EXPECT_EQ(drafter.backlog(request).whole.unread, 1);
  drafter.release(request);
}

TEST(Encoder, AReplyStartsWithoutASpace) {
  const RigOptions options{.context = kContext, .pieces = std::vector<std::string>(kT5.shape.vocab, " a")};
  EXPECT_EQ(run_plain(kT5, input_of(5, 1, 3), options).result.text, "a a a");
  EXPECT_EQ(run_plain({}, input_of(5, 1, 3), options).result.text, " a a a");
}

}  // namespace
}  // namespace brinco::testing
