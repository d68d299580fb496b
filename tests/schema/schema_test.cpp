// Tests of token masks and of schemas in the engine. tests/python/test_schema.py tests the meaning of the keywords.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "base/fail.h"
#include "core/scenes.h"
#include "draft/lookup_drafter.h"
#include "draft/schema_drafter.h"
#include "schema/grammar_cache.h"
#include "schema/json_constraint.h"
#include "schema/matcher.h"

namespace brinco::testing {
namespace {

using ::testing::HasSubstr;

constexpr Token kEos = 0;
constexpr Token kSpecial = 1;
constexpr int kPadding = 5;

constexpr const char* kPerson = R"({"type": "object", "required": ["name", "age", "tags"], "properties": {
    "name": {"type": "string", "maxLength": 9}, "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "tags": {"type": "array", "minItems": 2, "maxItems": 3, "items": {"enum": ["north", "south"]}}}})";

std::vector<std::string> pieces() {
  std::vector<std::string> all = {"<|end|>", "<|go|>", "{\"",   "\":",      " \"",   "\",",    "\"}",  "]}",
                                  "\":\"",   "name",   "age",   "tags",     "north", "th\"",   "12",   "007",
                                  "\n ",     "\\\"",   "\\u00", "é",        "a\xC3", "\xA9\"", "name", ">{",
                                  ">x",      "true",   "null,", "\xED\xA0", "😀"};
  all.emplace_back(30, 'a');
  for (int byte = 0; byte < 0x100; ++byte) all.emplace_back(1, static_cast<char>(byte));
  return all;
}

class Schema : public ::testing::Test {
 protected:
  Schema() { model_.shape.vocab = width(), model_.shape.context = 512; }

  int width() const { return tokenizer_.size() + kPadding; }

  std::vector<Token> encode(std::string_view text) const {
    std::vector<Token> tokens;
    encode_longest_first(tokenizer_, text, tokens);
    return tokens;
  }

  std::unique_ptr<Constraint> constraint(const std::string& schema, const std::string& after = "") const {
    return constraints_.compile(schema, after, {kEos})();
  }

  Job job(const std::string& schema, std::uint64_t seed = 0, float temperature = 0) const {
    Job job = make_job(random_tokens(9, width(), seed), 300);
    job.sampling = {.temperature = temperature, .seed = seed};
    job.eos = {kEos};
    job.constraint = constraints_.compile(schema, "", job.eos);
    return job;
  }

  std::string forced(const std::string& schema, std::string_view generated) const {
    const auto own = constraint(schema);
    EXPECT_TRUE(own->seek(encode(generated)));
    std::string text;
    for (const Token token : own->forced()) text += tokenizer_.bytes(token);
    return text;
  }

  static bool meets(const std::string& schema, const std::string& text) {
    const schema::Grammar grammar = schema::compile(schema);
    schema::Matcher matcher(grammar);
    const schema::State state = matcher.step(matcher.start(), text);
    return state != schema::kDead && matcher.complete(state);
  }

  ToyTokenizer tokenizer_{pieces()};
  schema::JsonConstraints constraints_{tokenizer_, width(), [this](std::string_view text, std::vector<Token>& out) {
                                         encode_longest_first(tokenizer_, text, out);
                                       }};
  TinyModel model_;
  RigOptions options_{.pieces = pieces()};
};

// Masks use shortcuts and a cache, so compare them with allows(). The long string forces many compactions of the
// states.
TEST_F(Schema, TheMaskHoldsJustTheTokensThatAreAllowed) {
  const std::vector<schema::ReplyRules> cases = {
      {kPerson},
      {"{}"},
      {kPerson, "e>"},
      {R"({"type": "string", "minLength": 400, "maxLength": 410})"},
      {R"({"anyOf": [{"type": "string", "maxLength": 3}, {"pattern": "^[a-zé]{5,40}$"}, {"minimum": 7}]})"},
      {R"({"properties": {"name": {"const": 1}}, "additionalProperties": {"type": "string", "pattern": "a"}})"},
      {R"({"uniqueItems": true, "items": {"enum": ["north", "name", "é", 12, 1, true, null]}})"},
      {R"({"minItems": 9, "uniqueItems": true, "items": {"maxLength": 1}})"},
      {.triggers = {{">", kPerson, "<|go|>"}, {"name", R"({"maximum": 5})"}}, .required = true},
      {.schema = "{}", .triggers = {{"<|go|>", kPerson, "\n>x"}, {"[age]", "{}"}}}};
  Random random(0);
  for (const schema::ReplyRules& reply : cases) {
    const std::string& schema = reply.schema;
    for (int turn = 0; turn < 4; ++turn) {
      const auto masked = constraints_.compile(reply, {kEos})();
      const auto asked = constraints_.compile(reply, {kEos})();
      for (int step = 0; step < 500 && !masked->ended(); ++step) {
        masked->seek({});
        asked->seek({});
        const TokenMask& mask = masked->mask();
        std::vector<Token> legal;
        for (Token token = 0; token < width(); ++token) {
          ASSERT_EQ(mask.has(token), asked->allows(token)) << schema << " at step " << step << ", token " << token;
          if (mask.has(token) && token != kEos) legal.push_back(token);
        }
        ASSERT_FALSE(legal.empty()) << schema;
        const Token token = random.one_of(legal);
        masked->advance(token);
        asked->advance(token);
      }
    }
  }
}

TEST_F(Schema, OnlyAWholeValueMayEndAndSpecialTokensNeverFit) {
  const auto number = constraint(R"({"type": "integer", "minimum": 10, "maximum": 125})");
  number->seek(encode("1"));
  EXPECT_FALSE(number->allows(kEos));
  number->advance(encode("12")[0]);
  EXPECT_FALSE(number->ended());
  EXPECT_TRUE(number->allows(kEos));
  number->advance(encode("5")[0]);
  EXPECT_TRUE(number->ended());

  const auto text = constraint(R"({"type": "string"})");
  ASSERT_TRUE(text->seek(encode("\"a")));
  for (const Token token : {kEos, kSpecial, width() - 1, width(), -1}) EXPECT_FALSE(text->allows(token)) << token;
}

TEST_F(Schema, TheReplyIsFreeUntilTheMarker) {
  const auto after_text = constraint(kPerson, "aab>");
  EXPECT_TRUE(after_text->seek(encode("x}ab>xaaab>{")));
  EXPECT_FALSE(after_text->seek(encode("x}ab>xaaab>x")));
  ASSERT_TRUE(after_text->seek(encode("x")));
  EXPECT_FALSE(after_text->allows(kEos));
  EXPECT_TRUE(after_text->allows(kSpecial));

  const auto after_special = constraint(kPerson, "<|go|>");
  EXPECT_TRUE(after_special->seek(encode("x<|go|>\n\n{")));
  EXPECT_FALSE(after_special->seek(encode("x<|go|>x")));
}

class Triggers : public Schema {
 protected:
  // "whole" if EOS may follow the text, "open" if the text is legal but must go on, and otherwise "illegal".
  std::string judge(std::string_view text) const {
    const auto own = constraints_.compile(reply_, {kEos})();
    if (!own->seek(encode(text))) return "illegal";
    return own->allows(kEos) ? "whole" : "open";
  }

  schema::ReplyRules reply_{.triggers = {{"<|go|>", R"({"required": ["a"]})", "</go>"}, {"[n]", R"({"maximum": 5})"}}};
};

TEST_F(Triggers, EachStartsAValueOfItsOwnSchemaInFreeText) {
  EXPECT_EQ(judge(""), "whole");
  EXPECT_EQ(judge("so [n"), "whole");
  EXPECT_EQ(judge("so [[n]"), "open");
  EXPECT_EQ(judge("so [[n]6"), "illegal");
  EXPECT_EQ(judge("so<|go|>\n{\"a\": 1}"), "open");
  EXPECT_EQ(judge("so<|go|>\n{\"a\": 1}x"), "illegal");
  EXPECT_EQ(judge("so<|go|>\n{\"a\": 1}\n</go> and [n]5, then <|go|>{\"a\": 2}</go>."), "whole");
  EXPECT_EQ(judge("[n]5 <|go|>5"), "illegal");
  EXPECT_EQ(judge("<|go|>{\"a\": \"<|go|>"), "illegal");
}

TEST_F(Triggers, ARequiredOneHoldsBackTheEndAndDoesNotCountInThePreamble) {
  reply_.required = true;
  reply_.after = "</think>";
  EXPECT_EQ(judge("[n]x</think>so"), "open");
  EXPECT_EQ(judge("[n]x</think>so[n]x"), "illegal");
  EXPECT_EQ(judge("[n]x</think>so[n]1 so"), "whole");
}

TEST_F(Triggers, WithoutFreeTextOnlyWhiteSpaceSeparatesThem) {
  reply_.free_text = false;
  EXPECT_EQ(judge("\n"), "open");
  EXPECT_EQ(judge("x"), "illegal");
  EXPECT_EQ(judge("\n[n]1\n<|go|>{\"a\": 1}</go>\n"), "whole");
  EXPECT_EQ(judge("[n]1\n["), "open");
  EXPECT_EQ(judge("[n]1\nx"), "illegal");
}

TEST_F(Triggers, AnUntriggeredValueMayBeginLikeATrigger) {
  reply_.schema = R"({"items": {"type": "null"}})";
  EXPECT_EQ(judge("[null]"), "whole");
  EXPECT_EQ(judge("[n]3"), "whole");
  EXPECT_EQ(judge("[3"), "illegal");
  EXPECT_EQ(judge("[n]3 [null]"), "illegal");
  reply_.required = true;
  EXPECT_EQ(judge("[null]"), "illegal");
}

TEST_F(Triggers, ASpecialTokenThatClosesASingleValueIsForcedAndEndsTheReply) {
  const auto own = constraints_.compile({.triggers = {{"f", R"({"const": 1})", "\n<|go|>"}}, .single = true}, {kEos})();
  for (const Token token : encode("a f1\n")) own->advance(token);
  EXPECT_FALSE(own->ended());
  EXPECT_THAT(own->forced(), ::testing::ElementsAre(kSpecial));
  own->advance(kSpecial);
  EXPECT_TRUE(own->ended());
}

TEST_F(Schema, ForcedTextFollowsTheReplysOwnSpacing) {
  EXPECT_EQ(forced(kPerson, R"({"name":"a",)"), R"("age":)");
  EXPECT_EQ(forced(kPerson, R"({"name": "a")"), R"(, "age": )");
  EXPECT_EQ(forced(kPerson, "{\n    \"name\": \"a\""), ",\n    \"age\": ");
  EXPECT_EQ(forced(kPerson, R"({"name": "a", "age": 1, "tags": ["n)"), R"(orth", ")");
  EXPECT_EQ(forced(kPerson, "{\n\t\"name\": \"a\",\n\t\"age\": 1,\n\t\"tags\": [\"north\", \"north\", \"s"),
            "outh\"]\n}");
  EXPECT_EQ(forced(kPerson, R"({"name": "a)"), "");
}

TEST_F(Schema, AnIllegalGuessAtEachOffsetChangesNothingAndGetsNoRow) {
  const Transcript plain = run_plain(model_, job(kPerson), options_);
  ASSERT_TRUE(meets(kPerson, plain.result.text)) << plain.result.text;
  ASSERT_EQ(plain.result.finish_reason, FinishReason::kStop);
  Job guessed = job(kPerson);
  guessed.speculation.draft_tokens = 8;
  for (std::size_t offset = 0; offset < plain.result.tokens.size(); ++offset) {
    std::vector<Token> truth = plain.all_tokens();
    truth[guessed.prompt.size() + offset] = encode("\x01")[0];
    const Transcript actual = run_guessed(model_, guessed, truth, Guessing::kPerfect, options_);
    EXPECT_EQ(first_difference(plain, actual), "") << offset;
    EXPECT_GT(actual.result.stats.accepted, 0);
    // The EOS that it guesses after the end is legal.
    EXPECT_LE(actual.result.stats.drafted - actual.result.stats.accepted, 8) << offset;
  }
  std::vector<Token> illegal(400, encode("\x01")[0]);
  EXPECT_EQ(run_guessed(model_, guessed, illegal, Guessing::kPerfect, options_).result.stats.drafted, 0);
}

TEST_F(Schema, EveryDrafterGivesPlainDecodingsReply) {
  int by_schema = 0;
  int by_model = 0;
  for (int seed = 0; seed < 12; ++seed) {
    Job one = job(kPerson, seed, seed % 2 == 0 ? 0 : 0.9F);
    one.sampling.top_k = seed % 3;
    one.sampling.presence_penalty = 0.3F;
    one.logprobs = 1;
    Rig rig(make_cpu_backend(1), model_, options_);
    if (seed % 4 < 3) rig.add_draft_model(with_noise(model_, 0.1F));
    rig.add_drafter(make_lookup_drafter());
    rig.add_drafter(make_schema_drafter());
    const Transcript actual = rig.run(one);
    EXPECT_EQ(first_difference(run_plain(model_, one, options_), actual), "") << seed;
    EXPECT_TRUE(meets(kPerson, actual.result.text)) << actual.result.text;
    for (const Chunk& chunk : actual.chunks) by_schema += chunk.guessed_by.schema, by_model += chunk.guessed_by.model;
  }
  EXPECT_GT(by_schema, 0);
  EXPECT_GT(by_model, 0);
}

// Few of a random model's top tokens are legal, so the draft model has to search beyond them.
TEST_F(Schema, ACopyOfTheTargetGuessesEveryToken) {
  Job one = job(R"({"enum": ["zzzzzzzzzzzzzzzzzzzzzzzzzzzzzz", "qqqqqqqqqqqqqqqqqqqqqqqqqqqqqqqq"]})");
  one.speculation.draft_tokens = 63;
  Rig rig(make_cpu_backend(1), model_, options_);
  rig.add_draft_model(model_);
  const Result result = rig.run(one).result;
  EXPECT_EQ(result.stats.rounds, 1);
  EXPECT_EQ(result.stats.accepted, std::ssize(result.tokens) - 1);
}

TEST_F(Schema, TheRejectionRuleKeepsTheDistributionOverLegalTokens) {
  const std::vector<Token> digits = encode("345");
  std::vector<float> logits(width(), 9);
  const std::vector<double> chances = {0.5, 0.3, 0.2};
  for (int i = 0; i < 3; ++i) logits[digits[i]] = static_cast<float>(std::log(chances[i]));
  const auto own = constraint(R"({"pattern": "^[3-5]$"})");
  own->advance(encode("\"")[0]);
  Sampler::Scratch scratch(width());
  constexpr int kDraws = 4000;
  for (const Token guess : {digits[2], kSpecial}) {
    std::map<Token, int> counts;
    for (std::uint64_t seed = 0; seed < kDraws; ++seed) {
      ++counts[Sampler({.temperature = 1, .seed = seed}, {}, width(), own.get()).resolve(logits, guess, {}, scratch)];
    }
    ASSERT_EQ(counts.size(), 3U);
    double chi_square = 0;
    for (int i = 0; i < 3; ++i)
      chi_square += std::pow(counts[digits[i]] - kDraws * chances[i], 2) / (kDraws * chances[i]);
    EXPECT_LT(chi_square, 13.8);  // the 99.9th percentile for 2 degrees of freedom
  }
}

TEST_F(Schema, ATokenThatLeadsOnlyToADuplicateIsIllegalOnEveryPath) {
  const auto own = constraint(R"({"uniqueItems": true, "items": {"enum": ["north", "name"]}})");
  for (const Token token : encode(R"(["north)")) own->advance(token);
  EXPECT_FALSE(own->seek(encode(R"(","no)")));
  EXPECT_TRUE(own->seek(encode(R"(","name"])")));
  EXPECT_FALSE(own->seek(encode(R"(","name",)")));
  EXPECT_TRUE(own->seek(encode(R"(","na)")));
}

// `item` with each of the numbers below `count` in place of every @, joined by commas.
std::string numbered(std::string_view item, int count) {
  std::string list;
  for (int number = 0; number < count; ++number) {
    if (number > 0) list += ',';
    for (const char byte : item) list += byte == '@' ? std::to_string(number) : std::string(1, byte);
  }
  return list;
}

TEST(SchemaCost, OrdinarySchemasUseLittleOfTheBudget) {
  const std::string record = cat(R"({"properties": {)", numbered(R"("key@": {"format": "date"})", 200), "}}");
  for (const std::string& text : {std::string(kPerson), record, std::string(R"({"pattern": "^\\p{L}{1,50}$"})")}) {
    EXPECT_LT(schema::compile(text).compile_steps, schema::Budget::kMaxSteps / 10) << text.substr(0, 40);
  }
}

// Each position has hundreds of alternatives. Trying a byte must cost their sum, not their product.
TEST(SchemaCost, OneByteExaminesFewHypotheses) {
  const auto work_of_last_byte = [](const std::string& text, std::string_view before, char last) {
    const schema::Grammar grammar = schema::compile(text);
    schema::Matcher matcher(grammar);
    const schema::State state = matcher.step(matcher.start(), before);
    const std::size_t work = matcher.work();
    EXPECT_NE(matcher.step(state, static_cast<unsigned char>(last)), schema::kDead);
    return matcher.work() - work;
  };
  const std::string ranges = cat(R"({"anyOf": [)", numbered(R"({"minimum": -@})", 1000), "]}");
  EXPECT_LE(work_of_last_byte(ranges, "1", '2'), std::size_t{schema::kMaxOpenNumbers});
  const std::string arrays = cat(R"({"items": {"enum": [)", numbered("@", 1000), R"(]}, "anyOf": [)",
                                 numbered(R"({"maxItems": 1@})", 1000), "]}");
  EXPECT_LT(work_of_last_byte(arrays, "[999", ']'), 10'000U);
}

TEST(GrammarCache, SharesAGrammarOnlyWithinATenantAndWhileItIsInUse) {
  schema::GrammarCache cache;
  std::shared_ptr<const schema::Grammar> person = cache.get({kPerson});
  EXPECT_EQ(cache.get({kPerson}), person);
  EXPECT_NE(cache.get({"{}"}), person);
  EXPECT_NE(cache.get({kPerson}, 7), person);
  EXPECT_THROW(cache.get({"false"}), InvalidArgument);
  const std::weak_ptr<const schema::Grammar> earlier = person;
  person.reset();
  EXPECT_TRUE(earlier.expired());
  EXPECT_NE(cache.get({kPerson}), nullptr);
}

TEST_F(Schema, NoLegalTokenFailsThatRequestAlone) {
  for (const float temperature : {0.0F, 1.0F}) {
    Job stuck = job(R"({"const": "z"})", 0, temperature);
    stuck.sampling.logit_bias[encode("z")[0]] = -INFINITY;
    Rig rig(make_cpu_backend(1), model_, options_);
    rig.add_drafter(make_schema_drafter());
    const std::vector<Transcript> both = run_together(rig, {stuck, job(kPerson)});
    EXPECT_THAT(both[0].error, HasSubstr("json_schema: the model has no token"));
    EXPECT_TRUE(meets(kPerson, both[1].result.text));
  }
}

}  // namespace
}  // namespace brinco::testing
