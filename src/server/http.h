// HTTP messages as plain values, and the formatting of responses.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace brinco::server {

struct Header {
  std::string name;
  std::string value;
};
using Headers = std::vector<Header>;

// The request line and headers of a request.
struct Head {
  std::string method;
  std::string target;
  Headers headers;           // with names in lower case
  bool is_http_1_0 = false;  // HTTP/1.0
  bool keep_alive = false;
  bool chunked = false;
  std::uint64_t content_length = 0;

  bool has_body() const { return chunked || content_length > 0; }

  // A GET or HEAD without a body. The service answers these immediately.
  bool is_query() const { return (method == "GET" || method == "HEAD") && !has_body(); }

  // The values of a repeated header are joined by commas.
  std::optional<std::string> header(std::string_view name) const;

  // The target without a scheme, host, query, doubled slash or trailing slash.
  std::string path() const;

  // The host and port from an absolute target, or else from the Host header.
  std::optional<std::string> authority() const;
};

// Why the server rejects a request. It contains no text from the client, so it is safe to log.
struct Refusal {
  int status;
  const char* code;
  std::string message;
};

// The status line, the date, `headers` and the blank line.
std::string format_head(int status, const Headers& headers);

// One chunk of a chunked body. An empty one ends the body.
std::string format_chunk(std::string_view data);

}  // namespace brinco::server
