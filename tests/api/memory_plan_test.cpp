#include "api/memory_plan.h"

#include <gtest/gtest.h>

#include "brinco/error.h"

namespace brinco {
namespace {

constexpr std::uint64_t kMegabyte = 1'000'000;
constexpr std::uint64_t kPlenty = 1'000'000 * kMegabyte;

Description model_of(int vocab, int context, int encoder_layers = 0) {
  return {.shape = {.layers = 1,
                    .width = 1024,
                    .vocab = vocab,
                    .context = context,
                    .encoder_layers = encoder_layers,
                    .largest = {.head_dim = 64},
                    .cache = CacheLayout({1, 2, 64})},
          .weight_bytes = 10 * kMegabyte};
}

EngineOptions with_threads(int threads, int cache_tokens = 0) {
  EngineOptions options;
  options.threads = threads;
  options.cache_tokens = cache_tokens;
  return options;
}

std::uint64_t working_bytes(const Description& target, const EngineOptions& options,
                            const Description* draft = nullptr) {
  return plan_memory(target, draft, options, kPlenty).working_bytes;
}

TEST(MemoryPlan, ASmallModelNeedsOnlyTheFixedShare) {
  EXPECT_EQ(working_bytes(model_of(32'000, 8192), with_threads(4)), 200 * kMegabyte);
}

TEST(MemoryPlan, CountsWhatGrowsWithThreadsContextAndVocabulary) {
  constexpr int kContext = 102'400;
  const Description model = model_of(32'000, kContext);
  const EngineOptions options = with_threads(8, kContext);
  const std::uint64_t base = working_bytes(model, options);
  const std::uint64_t scores = std::uint64_t{8} * 64 * kContext * sizeof(float);
  EXPECT_GE(working_bytes(model, with_threads(16, kContext)), base + scores);
  const std::uint64_t logits = std::uint64_t{kMaxRows} * 32'000 * sizeof(float);
  EXPECT_GE(working_bytes(model_of(64'000, kContext), options), base + logits);
  EXPECT_GE(working_bytes(model, options, &model), base + logits);
  const std::uint64_t encoder_residual = std::uint64_t{kContext} * 1024 * sizeof(float);
  EXPECT_GE(working_bytes(model_of(32'000, kContext, 1), options), base + encoder_residual);
  EXPECT_GE(working_bytes(model, with_threads(8, 2 * kContext)), base + std::uint64_t{20} * kContext)
      << "lookup's index";
}

TEST(MemoryPlan, TheContextIsTheLongestWhoseScratchFitsToo) {
  const Description model = model_of(32'000, 102'400);
  EngineOptions options = with_threads(8);
  options.memory = 300 * kMegabyte;
  const MemoryPlan plan = plan_memory(model, nullptr, options, kPlenty);
  EXPECT_LT(plan.context, 102'400);
  EXPECT_LE(plan.total_bytes(), options.memory);
  options.context = plan.context;
  EXPECT_EQ(plan_memory(model, nullptr, options, kPlenty).total_bytes(), plan.total_bytes());
  ++options.context;
  EXPECT_THROW(plan_memory(model, nullptr, options, kPlenty), Error);
}

}  // namespace
}  // namespace brinco
