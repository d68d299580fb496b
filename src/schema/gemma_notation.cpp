// JSON after its first brace, without white space. Keys have no quotes, and strings stand unescaped between <|"|>.
#include "schema/notation.h"

namespace brinco::schema {

bool translate_gemma(Translation& state, char byte, JsonSink& json) {
  if (state.part == NotationPart::kRawString) return translate_raw_string(state, byte, kGemmaQuote, json);
  if (state.part == NotationPart::kKey) {
    return byte == ':' ? json.put("\":") && state.go_to(NotationPart::kStructure) : json.put_text({&byte, 1});
  }
  if (std::string_view(" \t\r\n\"'").find(byte) != std::string_view::npos) return false;
  if (byte == kGemmaQuote[0]) {
    return json.put("\"") && state.go_to(NotationPart::kRawString) && state.expect(kGemmaQuote, 1);
  }
  const Phase phase = json.position().phase;
  if ((phase == Phase::kObjectStart || phase == Phase::kObjectComma) && byte != '}') {
    return may_start_bare_key(byte) && json.put("\"") && json.put_text({&byte, 1}) && state.go_to(NotationPart::kKey);
  }
  return translate_structure(state, byte, json);
}

}  // namespace brinco::schema
