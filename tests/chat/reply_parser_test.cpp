#include "chat/reply_parser.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "engine/reasoning_span.h"

namespace brinco::chat {
namespace {

const ReplyFormat kTools{
    .functions = std::make_shared<std::vector<Function>>(read_functions(
        {R"({"name": "weather", "parameters": {"properties": {"city": {"type": "string"}, "days": {"type": "integer"},
         "zone": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "code": {"$ref": "#/$defs/Code"}},
         "$defs": {"Code": {"anyOf": [{"enum": ["1", "2"]}, {"$ref": "#/$defs/Code"}]}}}})",
         R"({"name": "time"})"}))};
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

// As parse(), with the calls put together from their deltas. Checks that each whole call agrees with its deltas.
std::string parse_streamed(const ReplyFormat& form, const std::vector<std::string>& pieces) {
  ReplyParser parser(form);
  parser.stream_calls();
  Reply parts;
  for (const std::string& piece : pieces) parts.append(parser.push(piece, false));
  parts.append(parser.push("", true));
  std::vector<ToolCall> calls;
  for (const ToolCallDelta& delta : parts.call_deltas) {
    if (!delta.id.empty()) calls.push_back({delta.name, "", delta.id});
    EXPECT_EQ(delta.index + 1, std::ssize(calls));
    calls.back().arguments += delta.arguments;
  }
  for (const ToolCall& whole : parts.tool_calls) {
    const auto same = [&](const ToolCall& call) { return call.id == whole.id && call.arguments == whole.arguments; };
    EXPECT_EQ(std::ranges::count_if(calls, same), 1) << whole.arguments;
  }
  std::string shown = parts.reasoning + "|" + parts.content + "|";
  for (const ToolCall& call : calls) shown += call.name + call.arguments;
  return shown;
}

// Whole, in two at every byte, and a byte at a time.
void expect_parts(const ReplyFormat& form, const std::string& text, const std::string& expected) {
  for (std::size_t at = 0; at <= text.size(); ++at) {
    ASSERT_EQ(parse(form, {text.substr(0, at), text.substr(at)}), expected) << "split at " << at << " of " << text;
  }
  ASSERT_EQ(parse(form, bytes_of(text)), expected) << text;
}

void expect_calls(const std::string& text, const std::string& expected) {
  expect_parts(kTools, text, expected);
  EXPECT_EQ(parse_streamed(kTools, bytes_of(text)), expected) << text;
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
      "[TOOL_CALLS] [" + kWeather + R"(, {"name": "time", "arguments": {}, "id": "a12345678"}])",
      "[TOOL_CALLS]weather[ARGS]" + kParis + "[TOOL_CALLS]time[CALL_ID]a12345678[ARGS]{}",
      "[TOOL_CALLS]weather" + kParis + "[TOOL_CALLS]time{}",
      "<|tool_call|>[" + kWeather + "," + kTime + "]<|/tool_call|>",
      "functools[" + kWeather + "," + kTime + "]",
      "```json\n" + kWeather + "\n```\n```\n" + kTime + "\n```",
      "<tools>\n" + kWeather + "\n</tools>\n<tools>" + kTime + "</tools>",
  };
  for (const std::string& reply : replies) expect_calls(reply, "||" + kBoth);
}

TEST(ReplyParser, ReadsWhatEveryRowOfTheTableWrites) {
  for (const Dialect& dialect : dialects()) {
    expect_calls(call_prefix(dialect.calls, "weather") + kParis + call_suffix(dialect.calls), "||weather" + kParis);
  }
}

TEST(ReplyParser, TypesXmlParametersByTheirSchemas) {
  const auto call = [](const std::string& parameters) {
    return "<tool_call>\n<function=weather>\n" + parameters + "</function>\n</tool_call>";
  };
  const auto parameter = [](const std::string& key, const std::string& value) {
    return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
  };
  expect_calls("So.\n" + call(parameter("city", "12") + parameter("days", "12")) + "\n" + call(""),
               R"(|So.|weather{"city": "12", "days": 12}weather{})");
  expect_calls(call(parameter("city", "  a <b>\n\"c\"\n") + parameter("zone", "None") + parameter("x", "[True]")),
               R"(||weather{"city": "  a <b>\n\"c\"\n", "zone": null, "x": [true]})");
  expect_calls(call(parameter("zone", "7") + parameter("days", "a few") + parameter("city", "")),
               R"(||weather{"zone": "7", "days": "a few", "city": ""})");
  expect_calls(call(parameter("code", "1")), R"(||weather{"code": "1"})");
  expect_calls(call("<parameter=city>\nOslo\n<parameter=days>2\n"), R"(||weather{"city": "Oslo", "days": 2})");
  expect_calls("<function=weather><parameter=city>Oslo</parameter></function>\n</tool_call>",
               R"(||weather{"city": "Oslo"})");
}

TEST(ReplyParser, MendsCommonSlips) {
  const std::string expected = R"(||weather{"city": "it's\n\\d", "warm": true})";
  const std::vector<std::string> calls = {
      "{\"name\": \"weather\", \"arguments\": {\"city\": \"it\\'s\n\\d\", \"warm\": true,},}",
      R"({'name': 'weather', 'arguments': {'city': 'it\'s\n\\d', warm: True}})",
      R"({{"name": "weather", "arguments": {"city": "it's\n\\d", "warm": true}}})",
      R"({"name": "weather", "arguments": {"city": "it's\n\\d", "warm": true}}})",
      R"({"name": "weather", "arguments": {"city": "it's\n\\d", "warm": true})",
  };
  for (const std::string& call : calls) expect_calls(tagged(call), expected);
}

TEST(ReplyParser, KeepsTheWholeCallsOfAListThatWasCutOff) {
  expect_calls("[" + kWeather + ", " + kTime, "||" + kBoth);
  expect_parts(kTools, "[" + kWeather + ", " + kTime + R"(, {"na)", R"(|, {"na|)" + kBoth);
}

TEST(ReplyParser, StreamsArgumentsAsTheyCome) {
  ReplyParser parser(kTools);
  parser.stream_calls();
  EXPECT_TRUE(parser.push(R"(<tool_call>{"name": "weather", )", false).empty());
  const Reply first = parser.push(R"("arguments": {"city": "Os)", false);
  ASSERT_EQ(first.call_deltas.size(), 1);
  EXPECT_EQ(first.call_deltas[0].name + first.call_deltas[0].arguments, R"(weather{"city": "Os)");
  const Reply second = parser.push("lo", false);
  ASSERT_EQ(second.call_deltas.size(), 1);
  EXPECT_EQ(second.call_deltas[0].name + second.call_deltas[0].id + second.call_deltas[0].arguments, "lo");
  EXPECT_TRUE(parser.push("", true).empty());  // What was sent as a call is not repeated as content.
}

TEST(ReasoningSpan, CoversTheReasoningAndTheWhitespaceAfterIt) {
  const auto covered = [](bool opened, const std::vector<std::string>& tokens) {
    ReasoningSpan span("<think>", "</think>", opened);
    std::string shown;
    for (const std::string& token : tokens) shown += span.advance(token) ? 'y' : 'n';
    return shown;
  };
  EXPECT_EQ(covered(false, {"\n", "<th", "ink>", "a<", "</thi", "nk>", "\n\n", "b", "<think>"}), "nnyyyyynn");
  EXPECT_EQ(covered(true, {"a", "</think>b"}), "yn");
  EXPECT_EQ(covered(false, {"a", "<think>"}), "nn");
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
  const ReplyFormat form{.functions = kTools.functions, .single_call = true};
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
  const std::vector<std::string> words = {"<think>",
                                          "</think>",
                                          "<tool_call>",
                                          "</tool_call>",
                                          kTime,
                                          " ",
                                          "\n",
                                          "a",
                                          "<",
                                          "[",
                                          "]",
                                          ",",
                                          ";",
                                          "{",
                                          "}",
                                          "\"",
                                          "\\",
                                          "<function=time>",
                                          "</function>",
                                          "<|python_tag|>",
                                          "[TOOL_CALLS]",
                                          "time",
                                          "[ARGS]",
                                          "{}",
                                          "<parameter=a>",
                                          "</parameter>",
                                          "```",
                                          R"({"name": "time", "arguments": {"a":)",
                                          "1",
                                          "'"};
  std::mt19937 random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    std::string text;
    for (auto count = random() % 9; count > 0; --count) text += words[random() % words.size()];
    const ReplyFormat form{
        .reasoning_opened = trial % 7 == 0, .functions = kTools.functions, .single_call = trial % 3 == 0};
    ASSERT_EQ(parse(form, bytes_of(text)), parse(form, {text})) << text;
    ASSERT_EQ(parse_streamed(form, bytes_of(text)), parse_streamed(form, {text})) << text;
  }
}

}  // namespace
}  // namespace brinco::chat
