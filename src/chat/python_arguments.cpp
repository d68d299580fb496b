// (city="Lima", days=2). The values are Python's literals or JSON.
#include "base/fail.h"
#include "chat/argument_syntax.h"
#include "chat/json.h"
#include "chat/whitespace.h"

namespace brinco::chat {
namespace {

bool read_keyword(LenientReader& reader) {
  const std::string_view rest = reader.rest();
  const std::string_view name = rest.substr(0, rest.find_first_of(schema::kNotInPythonNames));
  const char next = reader.next_after(name.size());
  if (next == '\0') return false;
  if (next != '=' || name.empty()) return reader.refuse();
  return reader.replace(rest.find('=') + 1, cat('"', json_escaped(name), "\": "));
}

// LFM2.5's template puts an argument between single quotes without escaping those within it.
bool read_single_quote(LenientReader& reader) {
  const char next = reader.next_after(1);
  if (next == '\0') return false;
  return next == ',' || next == ')' ? reader.read_json_part() : reader.replace(1, "'");
}

bool read_python_part(LenientReader& reader, LenientValue& value) {
  const char c = reader.rest().front();
  if (value.closing.empty()) {
    value.closing = "}";
    return c == '(' ? reader.replace(1, "{") : reader.refuse();
  }
  if (value.closing == "}\"" && value.quote == '\'' && c == '\'') return read_single_quote(reader);
  if (value.closing != "}" || leading_space(reader.rest()) > 0) return reader.read_json_part();
  if (c == ')') {
    value.closing.clear();
    return reader.replace(1, "}");
  }
  if (c == '}') return reader.refuse();
  if (c == ',' && reader.next_after(1) == ')') return reader.replace(1, "");
  return c != ',' && reader.before_key() ? read_keyword(reader) : reader.read_json_part();
}

void read_python_arguments(std::string_view text, const Function&, LenientValue& value) {
  LenientReader reader(text, value);
  reader.read([&] { return read_python_part(reader, value); });
}

std::string python_value(const Json& value) {
  if (value.is_null()) return "None";
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (!value.is_structured()) return value.dump();
  std::string items;
  for (const auto& [key, item] : value.items()) {
    items += cat(items.empty() ? "" : ", ", value.is_object() ? Json(key).dump() + ": " : "", python_value(item));
  }
  return value.is_object() ? cat('{', items, '}') : cat('[', items, ']');
}

std::string write_python_arguments(const std::string& json_object) {
  const Json arguments = try_parse(json_object);
  std::string text;
  for (const auto& [key, value] : arguments.items())
    text += cat(text.empty() ? "" : ", ", key, '=', python_value(value));
  return cat('(', text, ')');
}

}  // namespace

constinit const ArgumentSyntax kPythonArguments{.read = read_python_arguments,
                                                .write = write_python_arguments,
                                                .notation = schema::Notation::kPython,
                                                .first = "(",
                                                .not_in_names = schema::kNotInPythonNames};

}  // namespace brinco::chat
