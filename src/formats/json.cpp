#include "formats/json.h"

#include "base/fail.h"
#include "base/file.h"

namespace brinco {
namespace {

// Runs before the parser, whose own depth callback takes time quadratic in a list's length.
void check_depth(std::string_view text, const std::string& origin) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++at;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) fail(origin, ": JSON nested deeper than ", kMaxJsonDepth, " levels");
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

}  // namespace

nlohmann::json parse_json(std::string_view text, const std::string& origin) {
  check_depth(text, origin);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    // Drops the library's error code in front, and its echo of the input behind.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    fail(origin, ": not valid JSON: ", reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200)));
  }
}

nlohmann::json read_json_object(const std::filesystem::path& path, std::size_t limit) {
  nlohmann::json value = parse_json(read_file(path, limit), path.string());
  if (!value.is_object()) fail(path.string(), ": expected a JSON object, found ", value.type_name());
  return value;
}

}  // namespace brinco
