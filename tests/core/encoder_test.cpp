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

TEST(Encoder, AStepReadsSeveralShortInputs) {
  std::vector<Transcript> transcripts(3);
  Rig rig(make_cpu_backend(1), kT5, {.context = kContext});
  for (int i = 0; i < 3; ++i) rig.core().submit(input_of(10, i, 10), transcripts[i]);
  rig.step();
  for (const Transcript& transcript : transcripts) EXPECT_EQ(transcript.chunks.size(), 1U);
}

constexpr int kLongInput = 1000;
const RigOptions kLongContext{.context = 1100, .pages = 120, .row_cost = 0.1};

TEST(Encoder, PartsOfAnySizeGiveTheBitsOfOnePart) {
  const auto backend = make_cpu_backend(1);
  const auto model = kT5.load(*backend);
  const std::vector<Token> source = random_tokens(300, kT5.shape.vocab, 1);
  const std::vector<Token> other_source = random_tokens(290, kT5.shape.vocab, 2);
  const auto logits = [&](int part_rows) {
    Runner runner(*backend, *model, {.pages = 32});
    KvSequence sequence(300);
    KvSequence other(300);
    runner.kv().open(sequence, {}, source);
    runner.kv().open(other, {}, other_source);
    int parts = 0;
    for (; runner.encode(sequence, part_rows) > 0; ++parts) runner.encode(other, part_rows);
    EXPECT_EQ(parts, ceil_div(300, part_rows));
    EXPECT_EQ(sequence.encoder_state(), nullptr);
    runner.kv().reserve(sequence, 1);
    runner.kv().add_trunk(sequence, std::span(source).first(1), 1, runner.batch());
    runner.run();
    const std::span<const float> row = runner.logits(0);
    return std::vector<float>(row.begin(), row.end());
  };
  const std::vector<float> whole = logits(300);
  for (const int rows : {1, 7, 128, 299}) EXPECT_EQ(logits(rows), whole) << rows;
}

TEST(Encoder, AnInputThatIsAloneGetsWholePasses) {
  Transcript transcript;
  Rig rig(make_cpu_backend(1), kT5, kLongContext);
  rig.core().submit(input_of(kLongInput, 1, 1), transcript);
  int steps = 0;
  for (; !transcript.ended; ++steps) rig.step();
  EXPECT_EQ(steps, ceil_div(kLongInput + 1, 128));
  EXPECT_EQ(rig.core().status().passes, 1U);
}

TEST(Encoder, AShortRequestOvertakesLongInputsAndThenGetsATokenEveryStep) {
  const std::vector<Job> jobs = {input_of(kLongInput, 1, 5), input_of(400, 2, 5), input_of(10, 3, 12)};
  std::vector<Transcript> transcripts(3);
  Rig rig(make_cpu_backend(1), kT5, kLongContext);
  for (int i = 0; i < 2; ++i) rig.core().submit(jobs[i], transcripts[i]);
  rig.step();
  rig.core().submit(jobs[2], transcripts[2]);
  for (std::size_t steps = 1; steps <= 12; ++steps) {
    rig.step();
    ASSERT_EQ(transcripts[2].chunks.size(), steps);
  }
  EXPECT_EQ(rig.core().status().encoding, 2) << "beside a reply, a step encodes only a few rows";
  while (!rig.core().idle()) rig.step();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(first_difference(run_plain(kT5, jobs[i], kLongContext), transcripts[i]), "");
}

TEST(Encoder, ACopyOfAnInputWaitsAndFindsItInTheCache) {
  Rig rig(make_cpu_backend(1), kT5, kLongContext);
  const Job job = input_of(300, 1, 3);
  EXPECT_EQ(run_together(rig, {job, job})[1].result.stats.cached_tokens, 300);
}

TEST(Encoder, AnInputThatIsCancelledHalfEncodedLeavesNothingInTheCache) {
  const Job job = input_of(300, 1, 3);
  Transcript cancelled;
  Rig rig(make_cpu_backend(1), kT5, kLongContext);
  rig.core().submit(job, cancelled);
  rig.step();
  ASSERT_EQ(rig.core().status().encoding, 1);
  rig.core().cancel(cancelled);
  EXPECT_EQ(cancelled.result.finish_reason, FinishReason::kCancelled);
  EXPECT_EQ(rig.core().status().used_pages, 0);
  const Transcript again = rig.run(job);
  EXPECT_EQ(again.result.stats.cached_tokens, 0);
  EXPECT_EQ(first_difference(run_plain(kT5, job, kLongContext), again), "");
}

TEST(Encoder, AnInputThatIsPreemptedHalfEncodedStartsAgain) {
  // The two fill all ten pages, so the first takes the second's when its reply outgrows one.
  const RigOptions options{.context = kContext, .pages = 10, .row_cost = 1};
  const Job job = input_of(220, 2, 3);
  Transcript replying;
  Transcript preempted;
  Rig rig(make_cpu_backend(1), kT5, options);
  rig.core().submit(input_of(10, 1, 40), replying);
  while (replying.chunks.size() < 28) rig.step();
  rig.core().submit(job, preempted);
  rig.step();
  ASSERT_EQ(rig.core().status().encoding, 1);
  while (rig.core().status().encoding == 1) rig.step();
  ASSERT_EQ(rig.core().status().waiting, 1);
  ASSERT_TRUE(preempted.chunks.empty());
  while (!rig.core().idle()) rig.step();
  EXPECT_EQ(preempted.result.stats.preemptions, 1);
  EXPECT_EQ(first_difference(run_plain(kT5, job, options), preempted), "");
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
