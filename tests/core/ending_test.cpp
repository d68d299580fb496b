// What may end or limit a reply: stop strings that spell special tokens, a list of choices, and banned tokens.
#include <gtest/gtest.h>

#include <limits>
#include <set>

#include "base/fail.h"
#include "core/scenes.h"
#include "engine/text_stream.h"
#include "sample/choice_constraint.h"

namespace brinco::testing {
namespace {

using Texts = std::vector<std::string>;

// The text that a stream releases for these tokens, with "#" if it stops. Tokens that begin with "<|" are special.
std::string streamed(const Texts& stops, const Texts& tokens) {
  TextStream stream(stops, 0);
  std::string text;
  for (const std::string& token : tokens) {
    const bool special = token.starts_with("<|");
    if (special) stream.push_special(token);
    text += stream.push(special ? "" : token, &token == &tokens.back());
    if (stream.stopped()) return text + "#";
  }
  return text;
}

TEST(SpecialStops, MatchSpecialTokensByTheirSpelling) {
  EXPECT_EQ(streamed({"<|x|>"}, {"a", "<|x|>", "b"}), "a#");
  EXPECT_EQ(streamed({"<|x|>"}, {"a<", "|x|>", "b"}), "a#") << "the same spelling in ordinary tokens";
  EXPECT_EQ(streamed({"\n<|x|>user"}, {"a\n", "<|x|>", "us", "er:"}), "a#");
  EXPECT_EQ(streamed({"<|x|><|y|>"}, {"a", "<|x|>", "<|x|>", "<|y|>", "b"}), "a#");
  EXPECT_EQ(streamed({"<|x|>bc", "c"}, {"a", "<|x|>", "b", "c"}), "a#") << "the earliest match wins";
}

TEST(SpecialStops, ASpecialTokenThatDoesNotMatchAddsNoText) {
  EXPECT_EQ(streamed({"\n<|x|>user"}, {"a\n", "<|x|>", "us", "b"}), "a\nusb");
  EXPECT_EQ(streamed({"<|x|>user"}, {"a", "<|x|>", "us"}), "aus");
  EXPECT_EQ(streamed({"<|x|>y", "x", "<"}, {"a", "<|x|>", "b"}), "ab") << "a part of its spelling is no match";
  EXPECT_EQ(streamed({"<|x|>y", "ab"}, {"ca", "<|x|>", "b"}), "c#") << "the text around it still matches";
}

TEST(Choices, EveryLegalReplyIsOneOfThem) {
  ToyTokenizer vocabulary({"<|end|>", "<|/think|>", "n", "o", "no", "ne", "e", "\n", "x", "é"});
  const auto replies = [&](const std::string& after, const std::vector<Token>& start) {
    const ConstraintMaker make = constrain_to_choices({{"none", "no", "é", "no"}, after, {0}}, vocabulary, 12);
    std::set<std::string> found;
    for (std::vector<std::pair<std::vector<Token>, std::string>> open = {{start, ""}}; !open.empty();) {
      const auto [path, text] = open.back();
      open.pop_back();
      const auto constraint = make();
      for (const Token token : path) constraint->advance(token);
      if (constraint->ended() || constraint->allows(0)) found.insert(text.substr(text.find_first_not_of('\n')));
      for (Token token = 1; token < 12; ++token) {
        EXPECT_EQ(constraint->mask().has(token), constraint->allows(token));
        if (!constraint->allows(token)) continue;
        open.emplace_back(path, text + std::string(vocabulary.piece(token))).first.push_back(token);
      }
    }
    return found;
  };
  const std::set<std::string> expected = {"no", "none", "é"};
  EXPECT_EQ(replies("", {}), expected);
  EXPECT_EQ(replies("<|/think|>", {8, 4, 1}), expected);
  EXPECT_EQ(replies("xxo", {8, 8, 8, 3}), expected);

  const auto thinking = constrain_to_choices({{"no"}, "<|/think|>", {0}}, vocabulary, 12)();
  EXPECT_TRUE(thinking->allows(8));
  EXPECT_FALSE(thinking->allows(0));
  EXPECT_TRUE(thinking->seek(std::vector<Token>{1, 7, 7, 4}));
  EXPECT_FALSE(thinking->seek(std::vector<Token>{1, 8}));
  EXPECT_FALSE(thinking->seek(std::vector<Token>{-1}));
  EXPECT_THROW(constrain_to_choices({{"a", ""}}, vocabulary, 12), InvalidArgument);
}

TEST(LogitBias, MayBanAllTokensButOne) {
  const TinyModel model;
  Job job = make_job({1, 2}, 2);
  for (Token token = 1; token < model.shape.vocab; ++token) {
    job.sampling.logit_bias[token] = -std::numeric_limits<float>::infinity();
  }
  EXPECT_EQ(run_plain(model, job).result.tokens, std::vector<Token>(2, 0));
  job.sampling.logit_bias[0] = std::numeric_limits<float>::lowest();
  EXPECT_THROW(run_plain(model, job), InvalidArgument);
}

}  // namespace
}  // namespace brinco::testing
