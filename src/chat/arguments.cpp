#include "chat/arguments.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "chat/json.h"
#include "chat/lenient_json.h"
#include "chat/whitespace.h"

namespace brinco::chat {
namespace {

// Templates cannot hold integers beyond 63 bits, so these become strings. Returns false if the value is nested deeper
// than `levels`.
bool fit_for_template(Json& value, int levels) {
  if (value.is_number_unsigned() && value.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max()) {
    value = value.dump();
  }
  if (!value.is_structured()) return true;
  const auto fits = [levels](Json& item) { return fit_for_template(item, levels - 1); };
  return levels > 0 && std::all_of(value.begin(), value.end(), fits);
}

}  // namespace

bool is_json_object(std::string_view text) { return !text.empty() && try_parse(text).is_object(); }

std::optional<std::string> parse_json_string(std::string_view json) {
  const Json value = try_parse(json);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

std::string parameter_json(std::string_view value, ParameterType type) {
  // Inside a list, a bare word such as Python's True is read as a value.
  const std::string_view trimmed = without_trailing_space(value.substr(leading_space(value)));
  const std::string list = cat('[', trimmed, ']');
  const LenientValue read = read_lenient_json(list);
  const Json parsed = read.size == list.size() ? try_parse(read.json) : Json();
  if (parsed.size() == 1 && (type == ParameterType::kJson || parsed[0].is_null())) {
    return read.json.substr(1, read.json.size() - 2);
  }
  return cat('"', json_escaped(value), '"');
}

std::string mend_arguments(const std::string& arguments) {
  constexpr int kLevelsAroundArguments = 6;  // messages, a message, its calls, a call, its function, and one to spare
  const std::string_view text = std::string_view(arguments).substr(leading_space(arguments));
  if (text.empty() || text == "null") return "{}";
  Json value = try_parse(text);
  if (value.is_string()) value = try_parse(value.get<std::string>());  // encoded twice
  if (value.is_null()) {
    const LenientValue read = read_lenient_json(text);
    if (read.state != LenientValue::State::kBroken && (read.size == text.size() || !read.closing.empty())) {
      value = try_parse(read.json + read.closing);
    }
  }
  if (value.is_object() && fit_for_template(value, kMaxJsonDepth - kLevelsAroundArguments)) return value.dump();
  return cat(R"({"arguments": ")", json_escaped(arguments), "\"}");
}

void quote_huge_integers(std::string& json) {
  const Json given = try_parse(json);
  Json fitted = given;
  if (fit_for_template(fitted, kMaxJsonDepth) && fitted != given) json = fitted.dump();
}

}  // namespace brinco::chat
