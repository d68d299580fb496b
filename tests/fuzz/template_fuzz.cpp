// The sections are a template, the JSON of the variable `table`, and a user's message.
#include "base/strings.h"
#include "fuzz/fuzz.h"
#include "text/template/chat_template.h"
#include "text/template/strings.h"

namespace brinco::fuzz {
namespace {

// The variables have the names that the cases in tests/text/template use.
void run(const std::vector<std::string_view>& input) {
  Chat chat{.messages = {{"system", " Be brief.\n"},
                         {"user", std::string(input.size() > 2 ? input[2] : "añ😀")},
                         {"assistant", "", "hmm", {{"f", R"({"z": 1})", "id"}}}},
            .tools = {R"({"function": {"name": "f"}})"},
            .variables = {{"word", R"("añ😀bΣ")"},
                          {"odd", R"("'\"\\\u0000\u0085\u2028\r\n")"},
                          {"numbers", "[3, 1, 2, 1]"},
                          {"names", R"(["bo", "Al", "al"])"},
                          {"table", R"({"z": 1, "items": [2.5, null], "": {}})"},
                          {"people", R"([{"name": "b", "age": 2}, {"name": "A", "age": 1, "pet": {"kind": "c"}}])"}}};
  if (input.size() > 1) chat.variables["table"] = input[1];
  const ChatTemplate program(input[0], "source", {{"bos_token", "<s>"}});
  attempt([&] { check(is_utf8(program.render(chat)), "valid UTF-8"); });
}

}  // namespace
}  // namespace brinco::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  brinco::fuzz::run(brinco::fuzz::sections(data, size));
  return 0;
}
