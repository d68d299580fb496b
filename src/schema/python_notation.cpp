// A list of Python calls with keyword arguments. [f(a='x'), g()] stands for [{"f": {"a": "x"}}, {"g": {}}].
#include "schema/notation.h"

namespace brinco::schema {
namespace {

constexpr int kArgumentsDepth = 3;

bool is_name_byte(char byte) { return kNotInPythonNames.find(byte) == std::string_view::npos; }

// The escapes are JSON's and \'. A backslash is held back, since JSON has none before a single quote.
bool translate_quoted(Translation& state, char byte, JsonSink& json) {
  if (state.held > 0) {
    state.held = 0;
    return (byte == '\'' || json.put("\\")) && json.put_byte(byte);
  }
  if (json.position().phase != Phase::kString) return json.put_byte(byte);  // within a character or an escape
  if (byte == (state.part == NotationPart::kSingleQuoted ? '\'' : '"'))
    return json.put("\"") && state.go_to(NotationPart::kStructure);
  if (byte != '\\') return json.put_text({&byte, 1});
  state.held = 1;
  return json.takes("\\") || json.takes("'");
}

bool translate_arguments(Translation& state, char byte, JsonSink& json) {
  const Position here = json.position();
  if (here.depth == kArgumentsDepth) {
    if (byte == ')') return json.put("}}") && state.go_to(NotationPart::kAfterCall);
    if (here.phase == Phase::kObjectStart || here.phase == Phase::kObjectComma) {
      return is_name_byte(byte) && may_start_bare_key(byte) && json.put("\"") && json.put_text({&byte, 1}) &&
             state.go_to(NotationPart::kKey);
    }
    if (byte == ',') return json.put(",") && state.expect(" ");
    if (std::string_view(" \t\n}").find(byte) != std::string_view::npos) return false;
  }
  if (byte != '\'' && byte != '"') return translate_structure(state, byte, json);
  return json.put("\"") && state.go_to(byte == '"' ? NotationPart::kDoubleQuoted : NotationPart::kSingleQuoted);
}

}  // namespace

bool translate_python(Translation& state, char byte, JsonSink& json) {
  switch (state.part) {
    case NotationPart::kStart: return byte == '[' && json.put("[{\"") && state.go_to(NotationPart::kFunctionName);
    case NotationPart::kFunctionName:
      return byte == '(' ? json.put("\":{") && state.go_to(NotationPart::kStructure) : json.put_text({&byte, 1});
    case NotationPart::kKey:
      if (byte == '=') return json.put("\":") && state.go_to(NotationPart::kStructure);
      return is_name_byte(byte) && json.put_text({&byte, 1});
    case NotationPart::kSingleQuoted:
    case NotationPart::kDoubleQuoted: return translate_quoted(state, byte, json);
    case NotationPart::kAfterCall:
      if (byte == ']') return json.put("]");
      return byte == ',' && json.put(",{\"") && state.go_to(NotationPart::kFunctionName) && state.expect(" ");
    default: return translate_arguments(state, byte, json);
  }
}

}  // namespace brinco::schema
