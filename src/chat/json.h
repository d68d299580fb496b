// JSON trees, for the chat layer's source files.
#pragma once

#include <string_view>

#include "brinco/error.h"
#include "formats/json.h"

namespace brinco::chat {

using Json = nlohmann::ordered_json;

// Whether `object` has a value other than null under `key`.
inline bool has_value(const Json& object, const char* key) { return object.contains(key) && !object[key].is_null(); }

// Returns null if the text is not valid JSON.
inline Json try_parse(std::string_view text) {
  try {
    return parse_ordered_json(text, "");
  } catch (const Error&) {
    return {};
  }
}

}  // namespace brinco::chat
