// Usage: schema_driver COUNT. Standard input holds a schema and then texts, each ended by a zero byte.
//
// Prints a line with 1 or 0 for each text, as the matcher takes it or not, and then up to COUNT random values, each
// ended by a zero byte. If the schema is refused, it prints why and exits with 2. Standard error gets the steps
// that compiling took, and the grammar's note.
#include <cstdlib>
#include <iostream>

#include "schema/wander.h"

namespace brinco::testing {
namespace {

void run(long count) {
  std::string text;
  std::getline(std::cin, text, '\0');
  const schema::Grammar grammar = schema::compile(text);
  schema::Matcher matcher(grammar);
  schema::DuplicateFilter filter(matcher);
  std::cerr << grammar.compile_steps << ' ' << grammar.note;
  while (std::getline(std::cin, text, '\0')) {
    schema::DuplicateFilter::Cursor cursor;
    const schema::State state = filter.step(cursor, matcher.start(), text);
    std::cout << (state != schema::kDead && matcher.complete(state) ? '1' : '0');
  }
  std::cout << '\n';
  Random random(1);
  for (long i = 0; i < count; ++i) {
    if (const std::optional<std::string> value = generate_random_value(matcher, random, 2000))
      std::cout << *value << '\0';
  }
}

}  // namespace
}  // namespace brinco::testing

int main(int argc, char** argv) {
  try {
    brinco::testing::run(argc > 1 ? std::strtol(argv[1], nullptr, 10) : 0);
    return 0;
  } catch (const brinco::InvalidArgument& error) {
    std::cout << error.what();
    return 2;
  } catch (const std::exception& error) {
    std::cerr << error.what();
    return 1;
  }
}
