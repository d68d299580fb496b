#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <sstream>

#include "base/fail.h"
#include "options/values.h"
#include "support/refused_field.h"

namespace brinco::options {
namespace {

using ::testing::ElementsAre;
using Texts = std::vector<std::string>;

// One valid value that is not the default, as JSON and as the arguments of a flag.
struct Example {
  std::string json;
  Texts arguments;
};

Example example_for(const Option& option) {
  const std::string_view type = option.type();
  if (type == "bool") {
    Request request;
    const bool value = !*std::get<bool*>(option.member(request));
    return {value ? "true" : "false", {std::string(value ? option.flag.true_word : option.flag.false_word)}};
  }
  if (type == "texts")
    return {R"(["a", "é"])", option.flag.form == FlagForm::kRepeated ? Texts{"a", "é"} : Texts{"a,é"}};
  const std::map<std::string_view, Example> examples = {
      {"int", {"3.0", {"3"}}},
      {"float", {"0.12345679", {"0.12345679"}}},
      {"seed", {"18446744073709551615", {"18446744073709551615"}}},
      {"text", {R"("é")", {"é"}}},
      {"schema", {R"({"const": 1})", {R"({"const":1})"}}},
      {"tokens", {"[4, 5]", {"4,5"}}},
      {"biases", {R"({"4": -1.5, "5": 2})", {"4=-1.5", "5=2"}}},
      {"accept", {R"("rejection")", {"rejection"}}},
      {"tool_choice", {R"({"type": "function", "function": {"name": "f"}})", {"f"}}}};
  return examples.at(type);
}

Request from_json(const Option& option, const std::string& value) {
  Request request;
  set_all_from_json(cat("{\"", option.name, "\": ", value, "}"), request);
  return request;
}

TEST(Options, JsonAndFlagsGiveTheSameValueAndChangeNoOtherOption) {
  for (const Option& option : table()) {
    SCOPED_TRACE(option.name);
    const Example example = example_for(option);
    const Request request = from_json(option, example.json);
    for (const Option& other : table()) {
      if (&other != &option) {
        EXPECT_EQ(to_texts(other, request), Texts()) << other.name;
      }
    }
    if (!option.flag.offered) continue;
    EXPECT_EQ(to_texts(option, request), example.arguments);
    Request by_flag;
    for (const std::string& argument : example.arguments) set_from_text(option, argument, by_flag);
    EXPECT_EQ(to_texts(option, by_flag), example.arguments);
  }
}

TEST(Options, RangesIncludeTheirEndsAndNothingBeyond) {
  for (const Option& option : table()) {
    if (option.type() != "int" && option.type() != "float") continue;
    const Range& range = option.range;
    const std::pair<double, bool> cases[] = {
        {range.least, !range.excludes_least}, {range.most, true}, {range.least - 1, false}, {range.most + 1, false}};
    for (const auto& [value, valid] : cases) {
      std::ostringstream digits;
      digits.precision(17);
      digits << value;
      SCOPED_TRACE(option.name + " " + digits.str());
      const std::string expected = valid ? "nothing" : option.name;
      Request request;
      EXPECT_EQ(refused_field([&] { from_json(option, digits.str()); }), expected);
      EXPECT_EQ(refused_field([&] { set_from_text(option, digits.str(), request); }), expected);
    }
  }
}

TEST(Options, NullIsAbsentAndAWrongTypeIsRefused) {
  for (const Option& option : table()) {
    EXPECT_EQ(to_texts(option, from_json(option, "null")), Texts()) << option.name;
    EXPECT_EQ(refused_field([&] { from_json(option, "[[]]"); }), option.name);
  }
}

TEST(Options, NoTwoRowsShareASpelling) {
  std::set<std::string> flags;
  std::set<std::string> fields;
  for (const Option& option : table()) {
    EXPECT_EQ(find(option.name), &option);
    std::istringstream spellings(cat(option.long_flag(), " ", option.flag.short_name, " ", option.flag.llama_cpp));
    for (std::string flag; spellings >> flag;) EXPECT_TRUE(flags.insert(flag).second) << flag;
    for (const std::string& field : option.server_names()) EXPECT_TRUE(fields.insert(field).second) << field;
  }
}

TEST(Options, AGroupIsWrittenBackAsFlags) {
  const Request request{.sampling = {.temperature = 0.0F}, .max_tokens = 7, .stop = {"a", "b"}, .ignore_eos = true};
  EXPECT_THAT(to_flags(Group::kLength, request),
              ElementsAre("--max-tokens", "7", "--stop", "a", "--stop", "b", "--ignore-eos"));
  EXPECT_THAT(to_flags(Group::kSampling, request), ElementsAre("--temperature", "0"));
}

}  // namespace
}  // namespace brinco::options
