// {"city": "Lima", "days": 2}
#include "chat/argument_syntax.h"

namespace brinco::chat {
namespace {

void read_json_arguments(std::string_view text, const Function&, LenientValue& value) {
  if (value.size == 0 && !text.empty() && text.front() != '{') value.state = LenientValue::State::kBroken;
  read_lenient_json(text, value);
}

std::string write_json_arguments(const std::string& json_object) { return json_object; }

}  // namespace

constinit const ArgumentSyntax kJsonArguments{read_json_arguments, write_json_arguments};

}  // namespace brinco::chat
