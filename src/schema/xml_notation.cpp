// A line break, then <parameter=KEY>, VALUE and </parameter> on lines of their own for each member, then </function>.
// A string is written as it is, and any other value as JSON.
#include <algorithm>
#include <array>

#include "schema/notation.h"

namespace brinco::schema {
namespace {

constexpr std::string_view kValueEnd = "\n</parameter>\n";
constexpr std::string_view kStringEnd = kValueEnd.substr(0, kValueEnd.size() - 1);

struct Word {
  std::string_view text;
  std::string_view json;
};
constexpr std::array<Word, 6> kXmlWords = {
    {{"null", "null"}, {"None", "null"}, {"true", "true"}, {"True", "true"}, {"false", "false"}, {"False", "false"}}};

bool translate_raw_value(Translation& state, char byte, JsonSink& json) {
  if (!translate_raw_string(state, byte, kStringEnd, json)) return false;
  return state.part == NotationPart::kRawString || (state.go_to(NotationPart::kTag) && state.expect("\n"));
}

bool translate_json_value(Translation& state, char byte, JsonSink& json) {
  const Position here = json.position();
  if (here.phase >= Phase::kString) return json.put_byte(byte);
  if (here.depth > 1 || here.phase == Phase::kWord) return translate_structure(state, byte, json);
  if (byte == '\n' && here.phase != Phase::kAfterColon) {
    return (json.takes(",") || json.takes("}")) && state.go_to(NotationPart::kTag) && state.expect(kValueEnd, 1);
  }
  return std::string_view(" \t\n,}").find(byte) == std::string_view::npos && translate_structure(state, byte, json);
}

// Where a value may be a string or something else, its first byte decides, as it does for the reader of the reply.
bool begin_value(Translation& state, char byte, JsonSink& json) {
  constexpr std::string_view kNumberStarts = "-0123456789";
  const auto takes = [&](char first) { return json.takes({&first, 1}); };
  const bool starts_number =
      kNumberStarts.find(byte) != std::string_view::npos && std::ranges::any_of(kNumberStarts, takes);
  if (!takes('"') || starts_number || ((byte == '[' || byte == '{') && takes(byte))) {
    return state.go_to(NotationPart::kStructure) && translate_json_value(state, byte, json);
  }
  const auto word = std::ranges::find_if(kXmlWords, [&](const Word& one) { return one.text[0] == byte; });
  if (word == kXmlWords.end() || !json.takes(word->json)) {
    return json.put("\"") && state.go_to(NotationPart::kRawString) && translate_raw_value(state, byte, json);
  }
  state = {.part = NotationPart::kWordOrString, .held = 1, .word = static_cast<std::uint8_t>(word - kXmlWords.begin())};
  return true;
}

// The value is the word if its line holds nothing else.
bool translate_word_or_string(Translation& state, char byte, JsonSink& json) {
  const Word& word = kXmlWords[state.word];
  const std::string_view held = word.text.substr(0, state.held);
  if (held != word.text && byte == word.text[held.size()]) {
    ++state.held;
    return true;
  }
  if (held == word.text && byte == '\n') {
    state = {.part = NotationPart::kTag};
    return json.put(word.json) && state.expect(kValueEnd, 1);
  }
  state = {.part = NotationPart::kRawString};
  return json.put("\"") && json.put_text(held) && translate_raw_value(state, byte, json);
}

}  // namespace

bool translate_xml(Translation& state, char byte, JsonSink& json) {
  switch (state.part) {
    case NotationPart::kStart: return byte == '\n' && state.go_to(NotationPart::kTag);
    case NotationPart::kTag: return byte == '<' && state.go_to(NotationPart::kTagName);
    case NotationPart::kTagName:
      if (byte == '/') return json.put("}") && state.expect("</function>", 2);
      return byte == 'p' && json.put(json.position().phase == Phase::kObjectStart ? "\"" : ",\"") &&
             state.go_to(NotationPart::kKey) && state.expect("<parameter=", 2);
    case NotationPart::kKey:
      if (byte == '>') return json.put("\":") && state.go_to(NotationPart::kValueStart) && state.expect("\n");
      return byte != '\n' && json.put_text({&byte, 1});
    case NotationPart::kValueStart: return begin_value(state, byte, json);
    case NotationPart::kWordOrString: return translate_word_or_string(state, byte, json);
    case NotationPart::kRawString: return translate_raw_value(state, byte, json);
    default: return translate_json_value(state, byte, json);
  }
}

}  // namespace brinco::schema
