#include "formats/json.h"

#include <array>
#include <limits>

#include "base/fail.h"
#include "base/file.h"

namespace brinco {
namespace {

// Checks nesting and key counts before parsing. The parser's own depth callback takes time quadratic in a list's
// length.
void check_shape(std::string_view text, const std::string& origin, int max_keys) {
  std::array<int, kMaxJsonDepth + 1> keys{};  // keys seen so far in the open object at each depth
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++at;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) fail(origin, ": JSON nested deeper than ", kMaxJsonDepth, " levels");
      keys[depth] = 0;
    } else if (c == ']' || c == '}') {
      if (--depth < 0) return;  // The parser will report the unbalanced bracket.
    } else if (c == ':' && ++keys[depth] > max_keys) {
      fail(origin, ": a JSON object with more than ", max_keys, " keys");
    }
  }
}

template <typename Json>
Json parse(std::string_view text, const std::string& origin, int max_keys) {
  check_shape(text, origin, max_keys);
  try {
    return Json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Strip the library's error code from the front of the message, and its quote of the input from the end.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    fail(origin, ": not valid JSON: ", reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200)));
  }
}

}  // namespace

nlohmann::json parse_json(std::string_view text, const std::string& origin) {
  return parse<nlohmann::json>(text, origin, std::numeric_limits<int>::max());
}

nlohmann::ordered_json parse_ordered_json(std::string_view text, const std::string& origin) {
  return parse<nlohmann::ordered_json>(text, origin, kMaxOrderedKeys);
}

nlohmann::json read_json_object(const std::filesystem::path& path, std::size_t limit) {
  nlohmann::json value = parse_json(read_file(path, limit), path.string());
  if (!value.is_object()) fail(path.string(), ": expected a JSON object, found ", value.type_name());
  return value;
}

}  // namespace brinco
