#include "options/schema_wrapper.h"

#include <algorithm>

#include "brinco/error.h"
#include "formats/json.h"

namespace brinco::options {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kHolders[] = {"schema",   "json_schema", "response_format",
                                         "function", "parameters",  "input_schema"};
constexpr std::string_view kLabels[] = {"name", "description", "strict"};

// The compiler refuses a longer schema, so it is not worth the memory of parsing one.
constexpr std::size_t kMaxTextBytes = std::size_t{1} << 20;

// Null unless `value` has one key that holds a schema, and otherwise only labels.
const Json* wrapped(const Json& value) {
  if (!value.is_object()) return nullptr;
  const Json* inner = nullptr;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    const bool is_kind = key == "type" && (member == "json_schema" || member == "json_object" || member == "function");
    if (is_kind || std::ranges::count(kLabels, key) > 0) continue;
    const bool holds_schema = std::ranges::count(kHolders, key) > 0 && (member.is_object() || member.is_boolean());
    if (!holds_schema || inner != nullptr) return nullptr;
    inner = &member;
  }
  return inner;
}

}  // namespace

std::string unwrap_schema(const Json& value) {
  const Json* inner = wrapped(value);
  return inner != nullptr ? unwrap_schema(*inner) : value.dump();
}

std::string unwrap_schema_text(const std::string& text) {
  if (text.size() > kMaxTextBytes) return text;
  try {
    const Json value = parse_ordered_json(text, "json_schema");
    return wrapped(value) != nullptr ? unwrap_schema(value) : text;
  } catch (const Error&) {
    return text;
  }
}

}  // namespace brinco::options
