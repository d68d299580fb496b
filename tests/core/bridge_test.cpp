// A draft with another tokenizer. tests/exact shows that it changes no output, and tests/python that its guesses are
// right.
#include <gtest/gtest.h>

#include "core/scenes.h"
#include "draft/bridged_text.h"

namespace brinco::testing {
namespace {

// Every byte, then `longer`.
std::vector<std::string> bytes_and(const std::vector<std::string>& longer) {
  std::vector<std::string> pieces(256);
  for (int byte = 0; byte < 256; ++byte) pieces[byte] = std::string(1, static_cast<char>(byte));
  pieces.insert(pieces.end(), longer.begin(), longer.end());
  return pieces;
}

std::vector<Token> encoded(TextCodec& codec, std::string_view text) {
  std::vector<Token> tokens;
  codec.encode(text, tokens);
  return tokens;
}

std::string joined(const TextCodec& codec, std::span<const Token> tokens, const char* separator = "") {
  std::string text;
  for (const Token token : tokens) text.append(codec.text(token)).append(separator);
  return text;
}

const std::string kText = "the tortoise, 日本語 and 🦊\n\nthe   hare caféhareharetortoisehare";

TEST(TextCodec, KeepsAnyStretchOfBytesAndAddsNoSpace) {
  for (const bool adds_space : {false, true}) {
    ToyTokenizer tokenizer(bytes_and({" the", " t", "日本", "\xF0\x9F", " \xE6", "\n\n"}), adds_space);
    TextCodec codec = tokenizer.codec();
    const std::string text = kText + "\xC0\xAF\xED\xA0\x80\xFF";
    for (std::size_t first = 0; first < text.size(); ++first) {
      for (std::size_t size = 0; size < 12; ++size) {
        ASSERT_EQ(joined(codec, encoded(codec, text.substr(first, size))), text.substr(first, size));
      }
    }
    EXPECT_EQ(joined(codec, encoded(codec, "the the \xE6"), "|"), "t|h|e| the| \xE6|");
  }
}

TEST(BridgedText, TokenByTokenEqualsTheWholeText) {
  ToyTokenizer target(bytes_and({" tor", "re", "\xE6\x97", "ha"}));
  ToyTokenizer draft(bytes_and({" tortoise", " torto", " tor", " t", "the", "日", "語", "🦊", "  ", "hare", "é"}),
                     true);
  Bridge bridge{target.codec(), draft.codec()};
  const std::vector<Token> tokens = encoded(bridge.target, kText);
  for (int prompt = 3; prompt < std::ssize(tokens); ++prompt) {
    const std::span<const Token> known = std::span(tokens).first(prompt);
    BridgedText text(bridge, known, 0);
    for (const Token token : std::span(tokens).subspan(prompt, 1)) text.append({&token, 1});
    const std::vector<Token> settled(text.settled().begin(), text.settled().end());
    const std::string all = joined(bridge.draft, text.tail(0, std::span(tokens).subspan(prompt + 1)));
    EXPECT_TRUE(all == kText || all == "\n" + kText) << all;  // a draft with no BOS needs something to start from
    EXPECT_TRUE(std::ranges::equal(settled, text.settled()));
  }

  const std::vector<Token> words = encoded(bridge.target, "so the tortoise, 日本語 and 🦊 hare café");
  BridgedText text(bridge, std::span(words).first(3), 0);
  for (const Token token : std::span(words).subspan(3)) text.append({&token, 1});
  EXPECT_EQ(joined(bridge.draft, text.tail(0, {}), "|"),
            joined(bridge.draft, encoded(bridge.draft, joined(bridge.target, words)), "|"));
}

TEST(BridgedText, SpecialTokensCarryOverOrBecomeLineBreaks) {
  ToyTokenizer target(bytes_and({"<|bos|>", "<|turn|>", "<|end|>"}));
  ToyTokenizer draft(bytes_and({"<|end|>", "<|bos|>"}));
  Bridge bridge{target.codec(), draft.codec(), {257}};
  const auto read = [&](std::string_view prompt, std::vector<Token> more = {}) {
    BridgedText text(bridge, encoded(bridge.target, prompt), 0);
    return joined(bridge.draft, text.tail(0, more));
  };
  EXPECT_EQ(read("<|bos|>a<|turn|><|turn|>b<|end|>c"), "<|bos|>a\nb<|end|>c");
  EXPECT_EQ(read("<|turn|>a"), "<|bos|>a");
  EXPECT_EQ(read("a", {-1, 'b', 259}), "<|bos|>a\nb\n");
}

TEST(BridgeDrafter, ARoundEncodesAndReadsAsLittleAfterALongPromptAsAfterAShortOne) {
  TinyModel model;
  model.shape.context = 4096;
  const auto bytes_in_40_rounds = [&](int prompt_size) {
    Rig rig(make_cpu_backend(1), model, {.pages = 130});
    const ToyTokenizer& tokenizer = rig.add_bridged_draft(model, 5, false, 130);
    Transcript transcript;
    rig.core().submit(make_job(random_tokens(prompt_size, 67, 1), 400, 3), transcript);
    while (transcript.chunks.size() < 2) rig.step();
    const std::size_t before = tokenizer.encoded_bytes;
    for (int round = 0; round < 40; ++round) rig.step();
    rig.core().cancel(transcript);
    EXPECT_LE(transcript.result.stats.draft_read_tokens, prompt_size * 5 / 4);
    EXPECT_GT(transcript.result.stats.accepted, 0);
    return tokenizer.encoded_bytes - before;
  };
  EXPECT_LT(bytes_in_40_rounds(2000), 2 * bytes_in_40_rounds(20));
}

TEST(BridgeDrafter, UnderRejectionOtherRequestsAndAFullCacheChangeNoToken) {
  TinyModel draft;
  draft.shape.context = 64;
  std::vector<Job> jobs;
  for (int i = 0; i < 4; ++i) {
    Job& job = jobs.emplace_back(make_job(random_tokens(20 + 9 * i, 67, i), 80));
    job.sampling = {.temperature = 0.6F, .seed = 5};
    job.speculation.accept = Accept::kRejection;
  }
  Rig crowded(make_cpu_backend(1), {});
  crowded.add_bridged_draft(draft, 5, false, 7);
  const std::vector<Transcript> together = run_together(crowded, jobs);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    Rig roomy(make_cpu_backend(1), {});
    roomy.add_bridged_draft(draft, 5, false);
    const Transcript alone = roomy.run(jobs[i]);
    EXPECT_EQ(first_difference(alone, together[i]), "");
    EXPECT_GT(alone.result.stats.accepted, 0);
    EXPECT_NE(alone.result.fallback.find("holds 64 tokens"), std::string::npos);
  }
}

}  // namespace
}  // namespace brinco::testing
