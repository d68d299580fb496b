// The engine with more requests than it has windows, states or rows of the log for.
#include <gtest/gtest.h>

#include "base/fail.h"
#include "core/scenes.h"

namespace brinco::testing {
namespace {

constexpr int kVocab = 67;

// With many layers and small keys, a cache for one context has the least of each pool that is allowed.
TinyModel model_of(const std::string& family) {
  TinyModel model{.family = family, .window = 45};
  model.shape = {.layers = 12,
                 .width = 64,
                 .feed_forward = 16,
                 .heads = 1,
                 .kv_heads = 1,
                 .head_dim = 8,
                 .vocab = kVocab,
                 .context = 256};
  return model;
}

// At this temperature any two models agree, so long chains are accepted and stay in the log.
std::vector<Job> jobs_with_long_chains() {
  std::vector<Job> jobs;
  for (const int chain : {kMaxGuesses, kMaxGuesses, 60, 5, 40, 40}) {
    const auto number = static_cast<int>(jobs.size());
    Job& job = jobs.emplace_back(make_job(random_tokens(20 + 9 * number, kVocab, number % 2), 140, chain));
    job.sampling = {.temperature = 1000, .seed = jobs.size()};
    job.speculation.accept = Accept::kRejection;
  }
  return jobs;
}

using TargetAndDraft = std::pair<std::string, std::string>;

class CrowdedPools : public ::testing::TestWithParam<TargetAndDraft> {
 protected:
  static std::unique_ptr<Rig> make_rig(int contexts) {
    const RigOptions options{.pages = 40, .contexts = contexts};
    auto rig = std::make_unique<Rig>(make_cpu_backend(1), model_of(GetParam().first), options);
    rig->add_draft_model(model_of(GetParam().second), options.pages);
    return rig;
  }
};

INSTANTIATE_TEST_SUITE_P(, CrowdedPools,
                         ::testing::Values(TargetAndDraft{"qwen3_5", "lfm2"}, TargetAndDraft{"llama", "qwen3_5"},
                                           TargetAndDraft{"gemma3_text", "mistral"}),
                         [](const auto& test) { return cat(test.param.first, "_with_", test.param.second); });

// The rejection rule is the strictest case, since its text also changes if a chain is cut short.
TEST_P(CrowdedPools, EveryRequestEndsAsItWouldAlone) {
  const std::vector<Job> jobs = jobs_with_long_chains();
  const std::vector<Transcript> together = run_together(*make_rig(1), jobs);
  const std::unique_ptr<Rig> roomy = make_rig(0);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const Transcript alone = roomy->run(jobs[i]);
    EXPECT_EQ(first_difference(alone, together[i]), "") << "request " << i;
    EXPECT_EQ(together[i].result.stats.drafted, alone.result.stats.drafted) << "request " << i;
    EXPECT_GT(together[i].result.stats.accepted, 100) << "request " << i;
  }
}

}  // namespace
}  // namespace brinco::testing
