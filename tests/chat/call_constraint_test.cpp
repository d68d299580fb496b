// The constraint on calls takes each family's own form, and only arguments that meet the schema.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/fail.h"
#include "brinco/error.h"
#include "chat/call_rules.h"
#include "schema/duplicate_filter.h"

namespace brinco::chat {
namespace {

const std::vector<std::string> kTools = {
    R"({"name": "weather", "strict": true, "parameters": {"additionalProperties": false, "required": ["city"],
        "properties": {"city": {"type": "string", "maxLength": 30}, "days": {"type": "integer", "minimum": 1},
        "zone": {"enum": ["it's", null]}, "Alerts": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": true}}}})",
    R"({"name": "weather_now"})"};

const Dialect& dialect_of(std::string_view name) { return *std::ranges::find(dialects(), name, &Dialect::name); }

bool takes(const schema::ReplyRules& rules, const std::string& reply) {
  const schema::Grammar grammar = schema::compile(rules);
  schema::Matcher matcher(grammar);
  schema::DuplicateFilter filter(matcher);
  schema::DuplicateFilter::Cursor cursor;
  const schema::State state = filter.step(cursor, matcher.start(), reply);
  return state != schema::kDead && matcher.complete(state);
}

bool takes(std::string_view family, const std::string& reply, CallDemand demand = CallDemand::kRequired) {
  return takes(call_rules(dialect_of(family), read_functions(kTools), demand, false), reply);
}

TEST(CallConstraint, Xml) {
  const auto call = [](const std::vector<std::pair<std::string, std::string>>& parameters) {
    std::string text = "<tool_call>\n<function=weather>\n";
    for (const auto& [key, value] : parameters) text += cat("<parameter=", key, ">\n", value, "\n</parameter>\n");
    return text + "</function>\n</tool_call>";
  };
  const auto valid = [](const std::string& reply) { return takes("Qwen3-Coder, Qwen3.5", reply); };
  EXPECT_TRUE(valid(call({{"city", "\"a\\\n<b></parameter>\n"}, {"days", "2"}, {"zone", "None"}, {"Alerts", "True"}})));
  EXPECT_TRUE(valid(call({{"city", ""}, {"zone", "it's"}, {"tags", R"(["a", "b"])"}}) + "\n" + call({{"city", "1"}})));
  EXPECT_TRUE(valid("<tool_call>\n<function=weather_now>\n</function>\n</tool_call>"));
  EXPECT_FALSE(valid(call({})));
  EXPECT_FALSE(valid(call({{"city", std::string(31, 'a')}})));
  EXPECT_FALSE(valid(call({{"city", "a"}, {"days", "0"}})));
  EXPECT_FALSE(valid(call({{"city", "a"}, {"days", R"(1,"zone":null)"}})));
  EXPECT_FALSE(valid(call({{"city", "a"}, {"tags", R"(["a", "a"])"}})));
  EXPECT_FALSE(valid("<tool_call>\n<function=weather>\n{\"city\": \"a\"}\n</function>\n</tool_call>"));
  const std::string unopened = "So.<function=weather>\n</function>\n</tool_call>";
  EXPECT_FALSE(takes("Qwen3-Coder, Qwen3.5", unopened, CallDemand::kOptional));
  EXPECT_TRUE(takes("Qwen3-Coder, Qwen3.5", "So." + call({{"city", "a"}}) + "Done.", CallDemand::kOptional));
}

TEST(CallConstraint, GemmaSortsItsKeys) {
  const auto valid = [](const std::string& arguments) {
    return takes("Gemma 4", "<|tool_call>call:weather" + arguments + "<tool_call|>");
  };
  EXPECT_TRUE(valid(R"({Alerts:true,city:<|"|>"a"\<|<|"|>,days:2,tags:[<|"|>a<|"|>,<|"|>a<<|"|>],zone:None})"));
  EXPECT_TRUE(valid("_now{}"));
  EXPECT_FALSE(valid("{}"));
  EXPECT_FALSE(valid(R"({city:"a"})"));
  EXPECT_FALSE(valid(R"({city:<|"|>a<|"|>,zone:<|"|>it<|"|>})"));
  EXPECT_FALSE(valid(R"({city:<|"|>a<|"|>,tags:[<|"|>a<|"|>,<|"|>a<|"|>]})"));
}

TEST(CallConstraint, Python) {
  const auto valid = [](const std::string& calls) {
    return takes("LFM2", "<|tool_call_start|>[" + calls + "]<|tool_call_end|>");
  };
  EXPECT_TRUE(valid(R"(weather(city='"a"\n', zone='it\'s', Alerts=False, tags=['a', "b"]), weather_now())"));
  EXPECT_TRUE(valid(R"(weather(city="a", days=2, zone=None))"));
  EXPECT_FALSE(valid(""));
  EXPECT_FALSE(valid("weather()"));
  EXPECT_FALSE(valid("weather(city=1)"));
  EXPECT_FALSE(valid(R"(weather(city='a', tags=['a', "a"]))"));
  EXPECT_FALSE(valid("weather_now(a=1)"));
}

TEST(CallConstraint, HarmonyNeedsAHeaderAfterAnyAnalysis) {
  schema::ReplyRules rules = call_rules(dialect_of("gpt-oss"), read_functions(kTools), CallDemand::kRequired, false);
  rules.before = "<|channel|>analysis<|message|>";
  rules.after = "<|end|>";
  rules.resume = "<|start|>assistant";
  const std::string analysis = rules.before + "Hm {" + rules.after;
  for (const std::string header : {"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>",
                                   " to=functions.weather<|channel|>commentary json<|message|>"}) {
    const std::string call = header + R"({"city": "a"})";
    EXPECT_TRUE(takes(rules, call));
    EXPECT_TRUE(takes(rules, cat(analysis, rules.resume, call)));
    EXPECT_FALSE(takes(rules, analysis + call));
    EXPECT_FALSE(takes(rules, header + "{}"));
    EXPECT_TRUE(takes("gpt-oss", call, CallDemand::kOptional));
    EXPECT_FALSE(takes("gpt-oss", header + "{}", CallDemand::kOptional));
  }
  EXPECT_FALSE(takes(rules, analysis + rules.resume + "<|channel|>final<|message|>No."));
}

TEST(CallConstraint, ACallThatInterruptsTheReasoningMeetsItsSchema) {
  const Dialect& dialect = dialect_of("Mistral from Small 3.2");
  for (const CallDemand demand : {CallDemand::kRequired, CallDemand::kOptional}) {
    schema::ReplyRules rules = call_rules(dialect, read_functions(kTools), demand, false);
    rules.after = dialect.reasoning.close;
    rules.interrupt = dialect.reasoning.interrupt;
    for (const std::string start : {"Hm.[TOOL_CALLS]weather[ARGS]", "Hm.[/THINK][TOOL_CALLS]weather[ARGS]"}) {
      EXPECT_TRUE(takes(rules, start + R"({"city": "a"})"));
      EXPECT_FALSE(takes(rules, start + "{}[/THINK]"));
    }
  }
}

TEST(CallConstraint, RefusesAParameterThatTheFormCannotSpell) {
  const auto functions = read_functions({R"({"name": "f", "parameters": {"properties": {"xml:lang": {}}}})"});
  EXPECT_THROW(call_rules(dialect_of("Gemma 4"), functions, CallDemand::kRequired, false), InvalidArgument);
  EXPECT_NO_THROW(call_rules(dialect_of("LFM2"), functions, CallDemand::kRequired, false));
}

}  // namespace
}  // namespace brinco::chat
