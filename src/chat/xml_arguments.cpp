// <parameter=city>, Lima and </parameter> on lines of their own, for each argument. The function's schema tells whether
// a value is a string or JSON.
#include "base/fail.h"
#include "chat/argument_syntax.h"
#include "chat/json.h"
#include "chat/markers.h"
#include "chat/whitespace.h"

namespace brinco::chat {
namespace {

constexpr std::string_view kParameterOpen = "<parameter=";
constexpr std::string_view kParameterClose = "\n</parameter>";
constexpr std::string_view kInlineClose = kParameterClose.substr(1);

// Where a string is allowed, the value is one unless it reads as JSON of another allowed type.
std::string parameter_json(std::string_view value, const TypeNames& types) {
  // Inside a list, a bare word such as Python's True is read as a value.
  const std::string list = cat('[', without_trailing_space(value.substr(leading_space(value))), ']');
  const LenientValue read = read_lenient_json(list);
  const Json parsed = read.size == list.size() ? try_parse(read.json) : Json();
  const auto is_other_type = [&] {
    return leading_space(value) == 0 && !parsed[0].is_string() && types.contains(parsed[0].type_name());
  };
  if (parsed.size() == 1 && (!types.contains("string") || is_other_type())) {
    return read.json.substr(1, read.json.size() - 2);
  }
  return cat('"', json_escaped(value), '"');
}

class XmlReader {
 public:
  XmlReader(std::string_view text, const Function& function, LenientValue& value)
      : text_(text), function_(function), value_(value), reader_(text, value) {}

  void read() {
    reader_.read([this] { return value_.part == LenientValue::Part::kRawValue ? read_value() : read_tag(); });
  }

 private:
  bool is_string() const {
    const TypeNames& types = function_.types_of(value_.key);
    return types.size() == 1 && types.contains("string");
  }

  // A closing tag ends the arguments, and is left for the call's closing marker.
  bool read_tag() {
    const std::size_t space = leading_space(reader_.rest());
    const std::string_view tag = reader_.rest().substr(space);
    if (tag.starts_with("</")) {
      value_.closing.clear();
      return reader_.replace(0, value_.json.empty() ? "{}" : "}");
    }
    if (!tag.starts_with(kParameterOpen)) return !kParameterOpen.starts_with(tag) && reader_.refuse();
    const std::size_t end = tag.find_first_of(">\n");
    if (end != std::string_view::npos && tag[end] != '>') return reader_.refuse();
    if (end == std::string_view::npos || end + 1 == tag.size()) return false;
    value_.key = tag.substr(kParameterOpen.size(), end - kParameterOpen.size());
    value_.closing = "}";
    value_.part = LenientValue::Part::kRawValue;
    const std::size_t size = space + end + (tag[end + 1] == '\n' ? 2 : 1);
    value_.part_start = value_.size + size;
    return reader_.replace(
        size, cat(value_.json.empty() ? "{\"" : ", \"", json_escaped(value_.key), "\": ", is_string() ? "\"" : ""));
  }

  // A line break on each side of the value belongs to the tags. Unless a constraint rules such slips out, the last of
  // them may be missing, and the next tag that starts a line makes up for a missing </parameter>.
  //
  // A value may itself be XML, so a </parameter> within a line ends it only if one of the call's tags comes next.
  FoundMarker find_value_end() const {
    const std::string_view rest = reader_.rest();
    if (function_.constrained) return find_marker(rest, {kParameterClose});
    for (std::size_t from = 0;;) {
      FoundMarker end =
          find_marker(rest.substr(from), {kParameterClose, kInlineClose, "\n<parameter=", "\n</function>"});
      end.at += from;
      if (end.marker != kInlineClose) return end;
      from = end.at + kInlineClose.size();
      const std::string_view next = rest.substr(from + leading_space(rest.substr(from)));
      const FoundMarker tag = find_marker(next, {kParameterOpen, "</function>", "</tool_call>"});
      if (tag.at == 0) return tag.marker.empty() ? FoundMarker{end.at, {}} : end;
    }
  }

  bool read_value() {
    const FoundMarker end = find_value_end();
    reader_.replace(end.at, is_string() ? json_escaped(reader_.rest().substr(0, end.at)) : "");
    if (end.marker.empty()) return false;
    const std::string_view whole = text_.substr(value_.part_start, value_.size - value_.part_start);
    value_.part = LenientValue::Part::kOther;
    return reader_.replace(kParameterClose.ends_with(end.marker) ? end.marker.size() : 0,
                           is_string() ? "\"" : parameter_json(whole, function_.types_of(value_.key)));
  }

  std::string_view text_;
  const Function& function_;
  LenientValue& value_;
  LenientReader reader_;
};

void read_xml_arguments(std::string_view text, const Function& function, LenientValue& value) {
  XmlReader(text, function, value).read();
}

std::string write_xml_arguments(const std::string& json_object) {
  const Json arguments = try_parse(json_object);
  std::string text;
  for (const auto& [key, value] : arguments.items()) {
    text += cat(text.empty() ? "" : "\n", kParameterOpen, key, ">\n",
                value.is_string() ? value.get<std::string>() : value.dump(), kParameterClose);
  }
  return text;
}

}  // namespace

constinit const ArgumentSyntax kXmlArguments{.read = read_xml_arguments,
                                             .write = write_xml_arguments,
                                             .notation = schema::Notation::kXml,
                                             .last = "\n</function>",
                                             .not_in_names = ">\n"};

}  // namespace brinco::chat
