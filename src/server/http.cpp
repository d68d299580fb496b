#include "server/http.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "base/fail.h"

namespace brinco::server {
namespace {

const char* reason_for(int status) {
  switch (status) {
    case 200: return "OK";
    case 204: return "No Content";
    case 400: return "Bad Request";
    case 401: return "Unauthorized";
    case 403: return "Forbidden";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 408: return "Request Timeout";
    case 413: return "Content Too Large";
    case 415: return "Unsupported Media Type";
    case 417: return "Expectation Failed";
    case 429: return "Too Many Requests";
    case 431: return "Request Header Fields Too Large";
    case 500: return "Internal Server Error";
    case 501: return "Not Implemented";
    case 503: return "Service Unavailable";
    default: return "";
  }
}

std::string date_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  ::gmtime_r(&now, &parts);
  std::array<char, 40> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%a, %d %b %Y %H:%M:%S GMT", &parts)};
}

// Only an absolute target such as http://host/path, which proxies send, has an authority.
struct Target {
  std::optional<std::string_view> authority;
  std::string_view path;
};

Target split_target(std::string_view target) {
  target = target.substr(0, target.find_first_of("?#"));
  const std::size_t scheme_end = target.find("://");
  if (target.starts_with('/') || scheme_end == std::string_view::npos) return {std::nullopt, target};
  target.remove_prefix(scheme_end + 3);
  const std::size_t slash = std::min(target.find('/'), target.size());
  return {target.substr(0, slash), target.substr(slash)};
}

}  // namespace

std::optional<std::string> Head::header(std::string_view name) const {
  std::optional<std::string> joined;
  for (const Header& one : headers) {
    if (one.name != name) continue;
    if (joined) {
      *joined += ", " + one.value;
    } else {
      joined = one.value;
    }
  }
  return joined;
}

std::string Head::path() const {
  std::string path = "/";
  for (const char letter : split_target(target).path) {
    if (letter != '/' || path.back() != '/') path += letter;
  }
  if (path.size() > 1 && path.back() == '/') path.pop_back();
  return path;
}

std::optional<std::string> Head::authority() const {
  if (const auto named = split_target(target).authority) return std::string(*named);
  return header("host");
}

std::string format_head(int status, const Headers& headers) {
  std::string text = cat("HTTP/1.1 ", status, " ", reason_for(status), "\r\nDate: ", date_now(), "\r\n");
  for (const Header& header : headers) text.append(header.name).append(": ").append(header.value).append("\r\n");
  return text + "\r\n";
}

std::string format_chunk(std::string_view data) { return cat(std::hex, data.size(), "\r\n", data, "\r\n"); }

}  // namespace brinco::server
