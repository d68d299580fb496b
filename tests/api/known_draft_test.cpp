#include <gtest/gtest.h>

#include "api/describe.h"

namespace brinco {
namespace {

std::string draft_for(const std::string& type, double vocab, double width) {
  return known_draft({.values = {{"model_type", type}, {"vocab_size", vocab}, {"hidden_size", width}}});
}

TEST(KnownDraft, GrowsWithTheTarget) {
  EXPECT_EQ(draft_for("gemma3_text", 262144, 1152), "");
  EXPECT_EQ(draft_for("gemma3_text", 262144, 2560), "google/gemma-3-270m-it");
  EXPECT_EQ(draft_for("gemma3_text", 262208, 5376), "google/gemma-3-1b-it");
  EXPECT_EQ(draft_for("phi3", 32064, 3072), "HuggingFaceTB/SmolLM2-360M-Instruct");
  EXPECT_EQ(draft_for("phi3", 200064, 3072), "Qwen/Qwen2.5-0.5B-Instruct");
  EXPECT_EQ(draft_for("gpt_oss", 201088, 2880), "Qwen/Qwen3-0.6B");
  EXPECT_EQ(draft_for("mistral3", 131072, 4096), "Qwen/Qwen3-0.6B");
  EXPECT_EQ(draft_for("ministral3", 131072, 5120), "mistralai/Ministral-3-3B-Instruct-2512");
  EXPECT_EQ(draft_for("gemma4", 262144, 1536), "");
  EXPECT_EQ(draft_for("gemma4_text", 262144, 2816), "google/gemma-3-270m-it");
  EXPECT_EQ(draft_for("gemma4_unified", 262144, 3840), "google/gemma-4-E2B-it");
  EXPECT_EQ(draft_for("granitemoe", 49155, 1024), "");
  EXPECT_EQ(draft_for("granite", 49159, 4096), "ibm-granite/granite-3.1-1b-a400m-instruct");
  EXPECT_EQ(draft_for("qwen3_moe", 151936, 2048), "Qwen/Qwen3-0.6B");
  EXPECT_EQ(draft_for("qwen3_5", 248320, 1024), "");
  EXPECT_EQ(draft_for("qwen3_5", 248320, 4096), "Qwen/Qwen3.5-0.8B");
  EXPECT_EQ(draft_for("qwen3_5_moe_text", 248320, 2048), "Qwen/Qwen3.5-0.8B");
  EXPECT_EQ(draft_for("lfm2", 65536, 2048), "LiquidAI/LFM2-350M");
}

TEST(KnownDraft, ReadsATextConfigThatLeavesOutItsVocabulary) {
  EXPECT_EQ(known_draft({.values = {{"model_type", std::string("gemma3")}, {"text_config.hidden_size", 2560.0}}}),
            "google/gemma-3-270m-it");
}

}  // namespace
}  // namespace brinco
