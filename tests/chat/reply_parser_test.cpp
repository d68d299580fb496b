#include "chat/reply_parser.h"

#include <gtest/gtest.h>

#include <random>

namespace brinco::chat {
namespace {

const ReplyFormat kTools{.tools = {"weather", "time"}};
const std::string kParis = R"({"city": "Par\"is } </tool_call> é", "days": [1, {"n": 12345678901234567890123}]})";
const std::string kWeather = R"({"name": "weather", "arguments": )" + kParis + "}";
const std::string kTime = R"({"name": "time", "parameters": {}})";
const std::string kBoth = "weather" + kParis + "time{}";

std::string tagged(const std::string& call) { return "<tool_call>\n" + call + "\n</tool_call>"; }

// As "reasoning|content|calls".
std::string parse(const ReplyFormat& form, const std::vector<std::string>& pieces) {
  ReplyParser parser(form);
  Reply parts;
  for (const std::string& piece : pieces) parts.append(parser.push(piece, false));
  parts.append(parser.push("", true));
  std::string shown = parts.reasoning + "|" + parts.content + "|";
  for (const ToolCall& call : parts.tool_calls) shown += call.name + call.arguments;
  return shown;
}

std::vector<std::string> bytes_of(const std::string& text) {
  std::vector<std::string> bytes;
  for (const char byte : text) bytes.emplace_back(1, byte);
  return bytes;
}

// Whole, in two at every byte, and a byte at a time.
void expect_parts(const ReplyFormat& form, const std::string& text, const std::string& expected) {
  for (std::size_t at = 0; at <= text.size(); ++at) {
    ASSERT_EQ(parse(form, {text.substr(0, at), text.substr(at)}), expected) << "split at " << at << " of " << text;
  }
  ASSERT_EQ(parse(form, bytes_of(text)), expected) << text;
}

TEST(ReplyParser, FindsTwoCallsInEveryForm) {
  const std::vector<std::string> replies = {
      tagged(kWeather) + "\n" + tagged(kTime) + "\n",
      "<tool_call>" + kWeather + "<tool_call>" + kTime + "\n</tool_",
      tagged("[" + kWeather + "," + kTime + "]"),
      kWeather + "; " + kTime,
      " <|python_tag|>" + kWeather + "\n" + kTime,
      "[" + kWeather + ", " + kTime + "]",
      "<function=weather>" + kParis + "</function><function=time>{}</function>",
  };
  for (const std::string& reply : replies) expect_parts(kTools, reply, "||" + kBoth);
}

TEST(ReplyParser, KeepsTextAroundCalls) {
  expect_parts(kTools, " If a < b,\n\n" + tagged(kWeather) + "\n" + tagged(kTime) + " then c. ",
               "| If a < b,\n\nthen c. |" + kBoth);
  expect_parts(kTools, "Looking.\n" + tagged(kTime) + "\n", "|Looking.|time{}");
}

TEST(ReplyParser, ReadsOtherSpellingsOfArguments) {
  expect_parts(kTools, tagged(R"({"arguments": "{\"a\": 1}", "name": "time"})"), R"(||time{"a": 1})");
  expect_parts(kTools, R"({"type": "function", "name": "time"})", "||time{}");
}

TEST(ReplyParser, LosesNothingThatOnlyLooksLikeACall) {
  const std::vector<std::string> replies = {
      "Write <tool_call> and then </tool_call>.",
      "<tool_ca",
      "<tool_call>\n" + kWeather.substr(0, 50),
      "<tool_call>" + kTime + " and more",
      tagged(R"({"name": "other", "arguments": {}})"),
      tagged(R"({"name": "time", "arguments": [1]})"),
      tagged(R"({"name": "time", "arguments": {"a": }})"),
      R"({"name": "time", "age": 3})",
      "[" + kTime + ", 3]",
      "Such as " + kTime + "\n",
      "<function=time>{,}</function>",
      " \n",
  };
  for (const std::string& reply : replies) expect_parts(kTools, reply, "|" + reply + "|");
  expect_parts({}, tagged(kTime) + "\n", "|" + tagged(kTime) + "\n|");
}

TEST(ReplyParser, EndsASingleCallAtTheFirst) {
  const ReplyFormat form{.tools = kTools.tools, .single_call = true};
  expect_parts(form, tagged(kTime) + "And " + tagged(kWeather), "||time{}");
}

TEST(ReplyParser, PartsReasoningFromTheAnswer) {
  expect_parts({}, "\n<think>\nIs 1 < 2 </thin?\n\nYes.\n</think>\n\nYes <think> ",
               "Is 1 < 2 </thin?\n\nYes.|Yes <think> |");
  expect_parts({}, "<think>\n\n</think>\n\nHi", "|Hi|");
  expect_parts({}, "<think>Cut </th", "Cut </th||");
  expect_parts({}, " <thin", "| <thin|");
  expect_parts({.reasoning_opened = true}, "Hmm.\n</think>\nHi", "Hmm.|Hi|");
  expect_parts({.reasoning = false}, "<think>a</think>b", "|<think>a</think>b|");
  expect_parts(kTools, "<think>" + tagged(kTime) + "</think>\n" + kWeather + kTime, tagged(kTime) + "||" + kBoth);
}

TEST(ReplyParser, HoldsBackOnlyWhatItMust) {
  ReplyParser parser(kTools);
  EXPECT_EQ(parser.push("<think>So </", false).reasoning, "So");
  EXPECT_EQ(parser.push(R"(think>{"answer": <tool)", false).content, R"({"answer":)");
  EXPECT_EQ(parser.push("s>", false).content, " <tools>");
  EXPECT_EQ(parser.push(tagged(kTime), false).tool_calls.size(), 1U);
}

TEST(ReplyParser, GivesTheSameForAnySplitOfAnyText) {
  const std::vector<std::string> words = {"<think>",     "</think>",
                                          "<tool_call>", "</tool_call>",
                                          kTime,         " ",
                                          "\n",          "a",
                                          "<",           "[",
                                          "]",           ",",
                                          ";",           "{",
                                          "}",           "\"",
                                          "\\",          "<function=time>",
                                          "</function>", "<|python_tag|>"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text;
    for (auto count = random() % 9; count > 0; --count) text += words[random() % words.size()];
    const ReplyFormat form{.reasoning_opened = trial % 7 == 0, .tools = kTools.tools, .single_call = trial % 3 == 0};
    ASSERT_EQ(parse(form, bytes_of(text)), parse(form, {text})) << text;
  }
}

}  // namespace
}  // namespace brinco::chat
