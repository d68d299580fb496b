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

std::string mend_arguments(const std::string& arguments) {
  constexpr int kLevelsAroundArguments = 6;  // messages, a message, its calls, a call, its function, and one to spare
  const std::string_view text = std::string_view(arguments).substr(leading_space(arguments));
  if (text.empty() || text == "null") return "{}";
  Json value = try_parse(text);
  if (value.is_string()) value = try_parse(value.get<std::string>());  // encoded twice
  if (value.is_null()) {
    const LenientValue read = read_lenient_json(text);
    if (read.state != LenientValue::State::kBroken && (read.size == text.size() || !read.closing.empty())) {
      value = try_parse(read.json + std::string(read.closing.rbegin(), read.closing.rend()));
    }
  }
  if (value.is_object() && fit_for_template(value, kMaxJsonDepth - kLevelsAroundArguments)) return value.dump();
  return cat(R"({"arguments": ")", json_escaped(arguments), "\"}");
}

void supply_description(std::string& tool) {
  Json parsed = try_parse(tool);
  Json& function = has_value(parsed, "function") ? parsed["function"] : parsed;
  if (!function.is_object() || has_value(function, "description")) return;
  function["description"] = "";
  tool = parsed.dump();
}

void quote_huge_integers(std::string& json) {
  const Json given = try_parse(json);
  Json fitted = given;
  if (fit_for_template(fitted, kMaxJsonDepth) && fitted != given) json = fitted.dump();
}

}  // namespace brinco::chat
