#include "chat/chat_model.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "brinco/error.h"

namespace brinco::chat {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Mode = ToolChoice::Mode;

constexpr Token kCloseToken = 256;
const std::string kSchema = R"({"const":7})";
const std::vector<std::string> kTools = {R"({"type": "function", "function": {"name": "time"}})",
                                         R"({"name": "rain"})"};

// A token for each byte and, in a reasoning model, a special token for "</think>".
class ByteVocabulary final : public Vocabulary {
 public:
  explicit ByteVocabulary(bool reasons) : reasons_(reasons) {
    for (int byte = 0; byte < 256; ++byte) bytes_ += static_cast<char>(byte);
  }
  int size() const override { return reasons_ ? 257 : 256; }
  std::string_view bytes(Token token) const override { return std::string_view(bytes_).substr(token, 1); }
  std::string_view piece(Token token) const override { return token == kCloseToken ? "</think>" : bytes(token); }

 private:
  bool reasons_;
  std::string bytes_;
};

// Its template joins the messages, so a test ends the prompt as it likes.
struct ToyModel {
  explicit ToyModel(bool reasons = true, bool has_tools = true) : vocabulary(reasons), prints_tools(has_tools) {}

  std::string render(const Chat& chat) const {
    std::string text;
    for (const std::string& tool : chat.tools) text += prints_tools ? tool : "";
    for (const Message& message : chat.messages) text += message.content;
    return text;
  }

  std::vector<Token> encode(const Prompt& prompt) const {
    if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt)) return *tokens;
    const auto& text = std::get<std::string>(prompt);
    return {text.begin(), text.end()};
  }

  ByteVocabulary vocabulary;
  bool prints_tools;
  ChatModel model{{vocabulary, std::bind_front(&ToyModel::encode, this), std::bind_front(&ToyModel::render, this),
                   [this](const std::string& text, std::string_view) { return encode(text); }}};
};

Chat chat_of(const std::string& text, const char* thinking = nullptr) {
  Chat chat{{{"user", text}}, kTools};
  if (thinking != nullptr) chat.variables["enable_thinking"] = thinking;
  return chat;
}

std::string prompt_text(const PreparedRequest& prepared) {
  const auto& tokens = std::get<std::vector<Token>>(prepared.request.prompt);
  return {tokens.begin(), tokens.end()};
}

Reply read_all(ReplyReader reader, const std::vector<Chunk>& chunks) {
  Reply reply;
  for (const Chunk& chunk : chunks) reply.append(reader.read(chunk));
  reply.append(reader.finish());
  return reply;
}

TEST(ChatModel, ASchemaWaitsOnlyForAModelThatIsGoingToReason) {
  const auto waits_for = [](bool reasons, const Prompt& prompt) {
    return ToyModel(reasons).model.prepare({.prompt = prompt, .json_schema = kSchema}).request.json_after;
  };
  EXPECT_EQ(waits_for(false, chat_of("Hi<think>\n")), "</think>");
  EXPECT_EQ(waits_for(false, std::string("Hi<think>")), "</think>");
  EXPECT_EQ(waits_for(true, chat_of("Hi", "true")), "</think>");
  EXPECT_EQ(waits_for(false, chat_of("Hi", "true")), "");
  EXPECT_EQ(waits_for(true, chat_of("Hi<think></think>\n\n", "true")), "");
  EXPECT_EQ(waits_for(true, chat_of("Hi", "false")), "");
  EXPECT_EQ(waits_for(true, chat_of("Hi")), "");

  const ToyModel toy;
  EXPECT_EQ(toy.model.prepare({.prompt = chat_of("<think>")}).request.json_after, "");
  const Request own_marker{.prompt = chat_of("<think>"), .json_schema = kSchema, .json_after = "Answer:"};
  EXPECT_EQ(toy.model.prepare(own_marker).request.json_after, "Answer:");
}

TEST(ChatModel, TheToolChoiceShapesTheSchema) {
  const ToyModel toy;
  const auto schema = [&](const std::optional<ToolChoice>& choice, const std::string& given) {
    const Request request{.prompt = chat_of("Hi"), .json_schema = given, .tool_choice = choice};
    const auto rules = reply_rules(toy.model.prepare(request).request).value_or(schema::ReplyRules());
    std::string schemas = rules.schema;
    for (const schema::Trigger& trigger : rules.triggers) schemas += trigger.open + trigger.schema;
    return schemas;
  };
  EXPECT_EQ(schema(std::nullopt, kSchema), kSchema);
  EXPECT_EQ(schema(ToolChoice{Mode::kNone}, kSchema), kSchema);
  EXPECT_EQ(schema(ToolChoice{Mode::kAuto}, ""), "");
  EXPECT_THAT(schema(ToolChoice{Mode::kAuto}, kSchema), AllOf(HasSubstr(kSchema), HasSubstr("time")));
  EXPECT_THAT(schema(ToolChoice{Mode::kRequired}, kSchema), AllOf(Not(HasSubstr(kSchema)), HasSubstr("rain")));
  EXPECT_THAT(schema(ToolChoice{Mode::kRequired, "rain"}, ""), AllOf(HasSubstr("rain"), Not(HasSubstr("time"))));
  EXPECT_THAT(schema(ToolChoice{Mode::kRequired, "", {"time"}}, ""),
              AllOf(HasSubstr("<tool_call>"), HasSubstr("time"), Not(HasSubstr("rain"))));
  EXPECT_THROW(schema(ToolChoice{Mode::kAuto, "", {"snow"}}, ""), InvalidArgument);
  EXPECT_THROW(schema(ToolChoice{Mode::kRequired, "snow"}, ""), InvalidArgument);
  EXPECT_THROW(schema(ToolChoice{Mode::kAuto, "rain"}, ""), InvalidArgument);
  EXPECT_THROW(toy.model.prepare({.prompt = std::string("Hi"), .tool_choice = ToolChoice{Mode::kRequired}}),
               InvalidArgument);
}

TEST(ChatModel, ToolsAreDescribedOnlyForAChoiceAndATemplateWithoutThem) {
  const auto prompt = [](bool prints_tools, const std::optional<ToolChoice>& choice) {
    return prompt_text(ToyModel(true, prints_tools).model.prepare({.prompt = chat_of("Hi"), .tool_choice = choice}));
  };
  EXPECT_EQ(prompt(true, ToolChoice()), kTools[0] + kTools[1] + "Hi");
  EXPECT_THAT(prompt(false, ToolChoice()), HasSubstr("<tools>\n" + kTools[0]));
  EXPECT_EQ(prompt(false, ToolChoice{Mode::kNone}), "Hi");
  EXPECT_EQ(prompt(false, std::nullopt), "Hi");
}

TEST(ChatModel, AStrictFunctionIsConstrainedInFreeText) {
  Chat chat = chat_of("Hi");
  chat.tools.emplace_back(R"({"function": {"name": "snow", "strict": true, "parameters": {"required": ["depth"]}}})");
  const auto rules = reply_rules(ToyModel().model.prepare({.prompt = chat}).request).value_or(schema::ReplyRules());
  EXPECT_TRUE(rules.free_text && !rules.required);
  ASSERT_FALSE(rules.triggers.empty());
  EXPECT_THAT(rules.triggers[0].schema, AllOf(HasSubstr("depth"), HasSubstr("rain")));
}

TEST(ChatModel, AStrictCallThatIsOnlyQuotedDoesNotEndTheReply) {
  const Chat chat{{{"user", "Hi"}}, {R"({"name": "snow", "strict": true})"}};
  const Request request = ToyModel().model.prepare({.prompt = chat, .parallel_tool_calls = false}).request;
  EXPECT_FALSE(reply_rules(request).value_or(schema::ReplyRules{.single = true}).single);
}

TEST(Dialect, TheVocabularyDecidesWhatTheTemplateLeavesOpen) {
  const auto chosen = [](std::string_view sample, const std::vector<std::string_view>& tokens) {
    const Dialect dialect =
        choose_dialect(sample, "f", [&](std::string_view piece) { return std::ranges::count(tokens, piece) > 0; });
    return call_prefix(dialect.calls, "f") + std::string(dialect.reasoning.open);
  };
  EXPECT_EQ(chosen("", {"[TOOL_CALLS]", "[ARGS]", "[/THINK]"}), "[TOOL_CALLS]f[ARGS][THINK]");
  EXPECT_EQ(chosen("", {"[TOOL_CALLS]"}), R"([TOOL_CALLS][{"name": "f", "arguments": <think>)");
  EXPECT_EQ(chosen("", {"<|/tool_call|>"}), R"(<|tool_call|>[{"name": "f", "arguments": <think>)");
  EXPECT_EQ(chosen("<tool_call><function=f>", {"[TOOL_CALLS]", "[/THINK]"}), "<tool_call>\n<function=f>\n[THINK]");
}

TEST(Dialect, GraniteOpensItsCallsAsPhiDoesButDoesNotCloseThem) {
  EXPECT_EQ(call_suffix(choose_dialect("", "f", [](std::string_view piece) { return piece == "<|tool_call|>"; }).calls),
            "}]");
  EXPECT_EQ(
      call_suffix(choose_dialect("", "f", [](std::string_view piece) { return piece.ends_with("tool_call|>"); }).calls),
      "}]<|/tool_call|>");
}

TEST(ChatModel, PreparingTwiceChangesNothing) {
  const ToyModel toy;
  const PreparedRequest once =
      toy.model.prepare({.prompt = chat_of("Hi", "true"), .tool_choice = ToolChoice{Mode::kRequired}});
  const PreparedRequest twice = toy.model.prepare(once.request);
  EXPECT_EQ(prompt_text(twice), prompt_text(once));
  EXPECT_TRUE(reply_rules(once.request).has_value());
  EXPECT_EQ(reply_rules(twice.request), reply_rules(once.request));
  EXPECT_EQ(twice.request.json_after, "</think>");
}

TEST(ChatModel, TheReaderSeesMarkersThatAreSpecialTokens) {
  const ToyModel toy;
  const auto reader = [&](const Request& request) { return toy.model.prepare(request).reader; };
  const std::vector<Chunk> chunks = {{0, "Hm."}, {kCloseToken, ""}, {0, R"({"name": "time"};{"name": "rain"})"}};

  const Reply reply = read_all(reader({.prompt = chat_of("<think>")}), chunks);
  EXPECT_EQ(reply.reasoning + "|" + reply.content, "Hm.|");
  ASSERT_EQ(reply.tool_calls.size(), 2);
  EXPECT_NE(reply.tool_calls[0].id, reply.tool_calls[1].id);

  const Request one_call{.prompt = chat_of("<think>"), .parallel_tool_calls = false};
  EXPECT_EQ(read_all(reader(one_call), chunks).tool_calls.size(), 1);
  EXPECT_EQ(reader({.prompt = chat_of("<think>")}).hidden_marker(kCloseToken), "</think>");
  EXPECT_EQ(reader({.prompt = chat_of("<think>"), .stop_token_ids = {kCloseToken}}).hidden_marker(kCloseToken), "");
  EXPECT_EQ(read_all(reader({.prompt = std::string("<think>")}), chunks).content, chunks[0].text + chunks[2].text);
}

}  // namespace
}  // namespace brinco::chat
