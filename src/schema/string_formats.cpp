#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "schema/regex.h"

namespace brinco::schema {
namespace {

using Patterns = std::map<std::string, std::string, std::less<>>;

std::string uuid(const std::string& version, const std::string& variant) {
  const std::string hex = "[0-9a-fA-F]";
  return cat(hex, "{8}-", hex, "{4}-", version, hex, "{3}-", variant, hex, "{3}-", hex, "{12}");
}

// Eight groups, or fewer around one "::".
std::string ipv6() {
  const auto groups = [](int min, int max) {
    return cat("[0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4}){", min - 1, ",", max - 1, "}");
  };
  std::string pattern = groups(8, 8);
  for (int before = 0; before < 8; ++before) {
    pattern += "|" + (before == 0 ? "" : groups(before, before)) + "::";
    if (before < 7) pattern += "(" + groups(1, 7 - before) + ")?";
  }
  return pattern;
}

Patterns make_patterns() {
  const std::string year = R"((\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000))";
  const std::string multiple_of_four = "(0[48]|[2468][048]|[13579][26])";
  const std::string day = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = cat("(", year, "-", day, R"(|(\d\d)", multiple_of_four, "|", multiple_of_four, "00)-02-29)");
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = cat(clock, R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])", clock, ")");
  const std::string n = R"(\d{1,9})";
  const std::string hours = cat("T(", n, "H(", n, "M(", n, "S)?)?|", n, "M(", n, "S)?|", n, "S)");
  const std::string days = cat("(", n, "Y(", n, "M(", n, "D)?)?|", n, "M(", n, "D)?|", n, "D)");
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
  const std::string host = cat(label, R"((\.)", label, "){0,5}");
  const std::string atom = "[a-zA-Z0-9_%+'-]{1,32}";
  const std::string email = cat(atom, R"((\.)", atom, "){0,3}@(", label, R"(\.){1,4}[a-zA-Z]{2,24})");
  const std::string uri_char = "([a-zA-Z0-9._~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2})";
  const std::string query_and_fragment = cat(R"((\?()", uri_char, "|[/?])*)?(#(", uri_char, "|[/?])*)?");
  const std::string path = cat("(/", uri_char, "*)*");
  const std::string uri = cat("([a-z][a-z0-9+.-]{0,15}://", host, R"((:\d{1,4}|:[1-5]\d{4})?)", path,
                              "|(mailto|urn|tel):", uri_char, "+)", query_and_fragment);
  const std::string reference =
      cat(uri, "|([a-zA-Z0-9._~-]+", path, "|/(", uri_char, "+", path, ")?)?", query_and_fragment);
  const std::string base64 = "[A-Za-z0-9+/]";
  const std::string bytes = cat("(", base64, "{4})*(", base64, "{2}==|", base64, "{3}=)?");

  Patterns patterns{{"date", date},
                    {"time", time},
                    {"date-time", date + "T" + time},
                    {"duration", cat("P(", days, "(", hours, ")?|", hours, "|", n, "W)")},
                    {"uuid", uuid("[0-9a-fA-F]", "[0-9a-fA-F]")},
                    {"ipv4", cat(octet, R"((\.)", octet, "){3}")},
                    {"ipv6", ipv6()},
                    {"json-pointer", "(/([^~/]|~[01])*)*"}};
  for (const char* name : {"hostname", "idn-hostname"}) patterns[name] = host;
  for (const char* name : {"email", "idn-email"}) patterns[name] = email;
  for (const char* name : {"uri", "iri", "url"}) patterns[name] = uri;
  for (const char* name : {"uri-reference", "iri-reference"}) patterns[name] = reference;
  for (const char* name : {"byte", "base64"}) patterns[name] = bytes;
  for (int version = 1; version <= 8; ++version) patterns[cat("uuid", version)] = uuid(cat(version), "[89abAB]");
  return patterns;
}

}  // namespace

std::string format_pattern(std::string_view format) {
  static const Patterns patterns = make_patterns();
  const auto found = patterns.find(format);
  return found == patterns.end() ? "" : "^(" + found->second + ")$";
}

std::shared_ptr<const Automaton> compile_format(const std::string& pattern) {
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<const Automaton>> cache;
  const std::lock_guard lock(mutex);
  std::shared_ptr<const Automaton>& automaton = cache[pattern];
  Budget budget;
  if (!automaton) automaton = std::make_shared<Automaton>(compile_regex(pattern, "#", budget));
  return automaton;
}

bool is_annotation_format(std::string_view format) {
  constexpr std::array<std::string_view, 17> kAnnotationFormats = {
      "binary", "password", "path",  "file-path", "directory-path", "enum",   "float",  "double", "int8",
      "int16",  "int32",    "int64", "uint",      "uint8",          "uint16", "uint32", "uint64"};
  return std::find(kAnnotationFormats.begin(), kAnnotationFormats.end(), format) != kAnnotationFormats.end();
}

}  // namespace brinco::schema
