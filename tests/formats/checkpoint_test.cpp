#include "api/checkpoint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "formats/folder.h"

namespace brinco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CheckpointFolder : public Folder {
 protected:
  void SetUp() override {
    Folder::SetUp();
    write("config.json", "{}");
    write("tokenizer.json", R"({
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
      "added_tokens": [{"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "</s>", "special": true}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "decoder": {"type": "ByteLevel"},
      "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [3], "tokens": ["<s>"]}}}})");
  }

  Checkpoint open() const { return {folder.string(), Checkpoint::Need::kText, {}}; }
};

TEST_F(CheckpointFolder, EosComesFromEveryFile) {
  write("config.json", R"({"eos_token_id": -1})");
  EXPECT_THAT(open().eos(), ElementsAre());
  write("config.json", R"({"eos_token_id": [0, 1]})");
  write("generation_config.json", R"({"eos_token_id": 2})");
  write("special_tokens_map.json", R"({"eos_token": {"content": "</s>"}})");
  EXPECT_THAT(open().eos(), ElementsAre(0, 1, 2, 4));
  write("config.json", R"({"eos_token_id": 1})");
  write("generation_config.json", R"({"eos_token_id": [2, 1]})");
  write("tokenizer_config.json", R"({"eos_token": "<s>", "added_tokens_decoder": {}})");
  EXPECT_THAT(open().eos(), ElementsAre(1, 2, 3));
  write("generation_config.json", R"({"eos_token_id": [1.5]})");
  EXPECT_THAT(error_of([&] { open(); }), HasSubstr("generation_config.json: eos_token_id.0 must be a whole number"));
}

TEST_F(CheckpointFolder, SamplingDefaultsNeedDoSample) {
  write("generation_config.json", R"({"temperature": 0.5, "top_k": 20})");
  EXPECT_EQ(open().default_sampling().temperature, std::nullopt);
  EXPECT_EQ(open().default_sampling().top_k, std::nullopt);

  write("generation_config.json", R"({"do_sample": true, "top_k": null})");
  EXPECT_EQ(open().default_sampling().temperature, 1.0F);
  EXPECT_EQ(open().default_sampling().top_k, std::nullopt);

  write("generation_config.json", R"({"do_sample": true, "temperature": 0.5, "top_k": 20, "top_p": 0.75,
                                      "min_p": 0.25, "repetition_penalty": 1.5})");
  const Sampling sampling = open().default_sampling();
  EXPECT_EQ(sampling.temperature, 0.5F);
  EXPECT_EQ(sampling.top_k, 20);
  EXPECT_EQ(sampling.top_p, 0.75F);
  EXPECT_EQ(sampling.min_p, 0.25F);
  EXPECT_EQ(sampling.repetition_penalty, 1.5F);

  write("generation_config.json", R"({"do_sample": true, "top_p": 2})");
  EXPECT_THAT(error_of([&] { open(); }), HasSubstr("generation_config.json: top_p must be"));
}

TEST_F(CheckpointFolder, EveryKindOfPromptGetsOneBos) {
  const std::vector<Message> messages = {{"user", "ab"}};
  EXPECT_FALSE(open().has_chat_template());
  EXPECT_THAT(error_of([&] { open().encode(messages); }), HasSubstr("has no chat template"));

  write("chat_template.jinja", "<s>{{ messages[0].content }}</s>");
  const Checkpoint checkpoint = open();
  EXPECT_THAT(checkpoint.encode(messages), ElementsAre(3, 2, 4));
  EXPECT_THAT(checkpoint.encode(std::string("ab")), ElementsAre(3, 2));
  EXPECT_THAT(checkpoint.encode(std::vector<Token>{3, 0}), ElementsAre(3, 0));
  EXPECT_THAT(checkpoint.encode_fragment("ab"), ElementsAre(2));
}

TEST_F(CheckpointFolder, AChatsFieldsMustBeTheJsonTheyClaim) {
  write("chat_template.jinja", "{{ tools[0].x }}{{ v }}{{ messages[0].tool_calls[0].function.arguments.y }}");
  const Checkpoint checkpoint = open();
  const auto outcome = [&](const char* arguments, const char* tool, const char* name, const char* value) {
    const Message call{.role = "assistant", .tool_calls = {{"f", arguments}}};
    std::string text;
    const std::string error = error_of([&] { text = checkpoint.render({{call}, {tool}, {{name, value}}}); });
    return text.empty() ? error : text;
  };
  EXPECT_EQ(outcome(R"({"y": 3})", R"({"x": 1})", "v", "false"), "1False3");
  EXPECT_THAT(outcome("[]", "{}", "v", "1"), HasSubstr("messages: message 1, tool call 1, arguments: expected a JSON"));
  EXPECT_THAT(outcome("{}", "{", "v", "1"), HasSubstr("tools: tool 1: not valid JSON"));
  EXPECT_THAT(outcome("{}", "{}", "v", "off"), HasSubstr("variables: v: not valid JSON"));
  EXPECT_THAT(outcome("{}", "{}", "tools", "[]"), HasSubstr(R"(variables: "tools" has a field of its own)"));
}

TEST_F(CheckpointFolder, ABrokenTemplateFailsOnlyWhenUsed) {
  write("chat_template.jinja", "{% if %}");
  const Checkpoint checkpoint = open();
  EXPECT_TRUE(checkpoint.has_chat_template());
  EXPECT_THAT(checkpoint.encode(std::string("a")), ElementsAre(3, 0));
  EXPECT_THAT(error_of([&] { checkpoint.render({.messages = {{"user", "a"}}}); }), HasSubstr("chat_template.jinja"));
}

TEST_F(CheckpointFolder, WeightsAreOpenedOnlyWhenNeeded) {
  write("model.safetensors", "short");
  EXPECT_THAT(error_of([&] { open().tensors(); }), HasSubstr("opened without its weights"));
  EXPECT_THAT(error_of([&] { const Checkpoint checkpoint(folder.string(), Checkpoint::Need::kWeights, {}); }),
              HasSubstr("model.safetensors: the file is cut short"));
}

}  // namespace
}  // namespace brinco
