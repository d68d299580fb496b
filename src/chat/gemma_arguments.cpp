// {city:<|"|>Lima<|"|>,days:2}. Keys have no quotes, and strings have no escapes.
#include "base/fail.h"
#include "chat/argument_syntax.h"
#include "chat/json.h"
#include "chat/markers.h"

namespace brinco::chat {
namespace {

using schema::kGemmaQuote;

bool read_gemma_part(LenientReader& reader, LenientValue& value) {
  using Part = LenientValue::Part;
  const std::string_view rest = reader.rest();
  if (value.part != Part::kOther) {
    const bool in_key = value.part == Part::kKey;
    const FoundMarker end = find_marker(rest, {in_key ? ":" : kGemmaQuote});
    reader.replace(end.at, json_escaped(rest.substr(0, end.at)));
    if (end.marker.empty()) return false;
    value.part = Part::kOther;
    return reader.replace(end.marker.size(), in_key ? "\":" : "\"");
  }
  if (value.closing.empty() && rest.front() != '{') return reader.refuse();
  if (value.quote != '\0') return reader.read_json_part();
  if (rest.starts_with(kGemmaQuote)) {
    value.part = Part::kRawValue;
    return reader.replace(kGemmaQuote.size(), "\"");
  }
  if (kGemmaQuote.starts_with(rest)) return false;
  const bool is_bare = std::string_view(" \t\r\n\"'<,}").find(rest.front()) == std::string_view::npos;
  if (!is_bare || !reader.before_key()) return reader.read_json_part();
  value.part = Part::kKey;
  return reader.replace(0, "\"");
}

void read_gemma_arguments(std::string_view text, const Function&, LenientValue& value) {
  LenientReader reader(text, value);
  reader.read([&] { return read_gemma_part(reader, value); });
}

std::string gemma_value(const Json& value) {
  if (value.is_string()) return cat(kGemmaQuote, value.get<std::string>(), kGemmaQuote);
  if (!value.is_structured()) return value.dump();
  std::string items;
  for (const auto& [key, item] : value.items()) {
    items += cat(items.empty() ? "" : ",", value.is_object() ? key + ':' : "", gemma_value(item));
  }
  return value.is_object() ? cat('{', items, '}') : cat('[', items, ']');
}

std::string write_gemma_arguments(const std::string& json_object) { return gemma_value(try_parse(json_object)); }

}  // namespace

constinit const ArgumentSyntax kGemmaArguments{.read = read_gemma_arguments,
                                               .write = write_gemma_arguments,
                                               .notation = schema::Notation::kGemma,
                                               .first = "{",
                                               .quote = kGemmaQuote,
                                               .not_in_names = ":<\"'",
                                               .sorts_keys = true};

}  // namespace brinco::chat
