// The input is a JSON schema. If it compiles, random walks through its grammar must give valid JSON and never get
// stuck.
#include "formats/json.h"
#include "fuzz/fuzz.h"
#include "schema/wander.h"

namespace brinco::fuzz {
namespace {

void run(std::string_view text) {
  std::optional<schema::Grammar> grammar;
  attempt([&] { grammar = schema::compile(text); });
  if (!grammar) return;
  schema::Matcher matcher(*grammar);
  testing::Random random(text.size());
  for (int turn = 0; turn < 3; ++turn) {
    if (const std::optional<std::string> value = testing::generate_random_value(matcher, random, 200))
      parse_json(*value, "the value");
  }
}

}  // namespace
}  // namespace brinco::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  brinco::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
