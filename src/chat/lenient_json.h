// Reads JSON as models write it: possibly unfinished, and with small slips.
#pragma once

#include <string>
#include <string_view>

namespace brinco::chat {

struct LenientValue {
  enum class State { kWhole, kUnfinished, kBroken };
  State state = State::kUnfinished;
  std::string json;      // valid JSON is copied as it stands; a longer text only ever appends to this
  std::string closing;   // the quote and brackets that an unfinished value has left open
  std::size_t size = 0;  // bytes of the text that were read
};

// Reads the object, list or string at the start of `text`. It mends single quotes, keys without quotes, Python's True,
// False and None, trailing commas, and control characters or unknown escapes in strings. It does not check the grammar,
// so the result must still be parsed.
LenientValue read_lenient_json(std::string_view text);

// The text as it stands between the quotes of a JSON string.
std::string json_escaped(std::string_view text);

}  // namespace brinco::chat
