// Usage: call_driver FAMILY COUNT. Standard input holds a tool.
//
// Writes up to COUNT random replies that the constraint of a required call allows, in the form of the dialect of that
// name. Prints each reply's content and then the arguments of its calls as the parser reads them, each ended by a zero
// byte. The byte 255 ends each reply.
#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "chat/call_rules.h"
#include "chat/reply_parser.h"
#include "schema/wander.h"

namespace brinco::testing {
namespace {

// What ends or nearly ends a part of some form, or reads as a value of another type.
// clang-format off
const std::vector<std::string> kLikelyTexts = {
    "\n</parameter>\n", "\n</parameter>\n", "\n</parameter", "</parameter>", "\n</function>", "\n<parameter=", ">\n",
    "<|\"|>", "<|\"|>", "<|\"", "<|end|>", ":", "=", "'", "\\'", ")", "')", "None", "null", "true", "12", " 1", "[]"};
// clang-format on

void run(std::string_view family, long count) {
  const auto dialect = std::ranges::find(chat::dialects(), family, &chat::Dialect::name);
  if (dialect == chat::dialects().end()) throw std::invalid_argument("no such family");
  std::string tool;
  std::getline(std::cin, tool, '\0');
  const auto functions = std::make_shared<std::vector<chat::Function>>(chat::read_functions({tool}));
  functions->front().constrained = true;
  const schema::Grammar grammar =
      schema::compile(chat::call_rules(*dialect, *functions, chat::CallDemand::kRequired, false));
  schema::Matcher matcher(grammar);
  Random random(1);
  for (long i = 0; i < count; ++i) {
    const std::optional<std::string> text = generate_random_value(matcher, random, 2000, kLikelyTexts);
    if (!text) continue;
    chat::ReplyParser parser({.functions = functions, .markers = dialect->reasoning, .harmony = dialect->harmony});
    Reply reply;
    for (const char byte : *text) reply.append(parser.push({&byte, 1}, false));
    reply.append(parser.push("", true));
    std::cout << reply.content << '\0';
    for (const ToolCall& call : reply.tool_calls) std::cout << call.arguments << '\0';
    std::cout << "\xff";
  }
}

}  // namespace
}  // namespace brinco::testing

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::invalid_argument("usage: call_driver FAMILY COUNT");
    brinco::testing::run(argv[1], std::strtol(argv[2], nullptr, 10));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what();
    return 1;
  }
}
