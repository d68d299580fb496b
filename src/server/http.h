// HTTP messages as plain values, and the bytes that responses are sent as.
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

// A request up to its body.
struct Head {
  std::string method;
  std::string target;
  Headers headers;           // with names in lower case
  bool old_version = false;  // HTTP/1.0
  bool keep_alive = false;
  bool chunked = false;
  std::uint64_t content_length = 0;

  bool has_body() const { return chunked || content_length > 0; }

  // Whether the service answers it at once.
  bool is_query() const { return (method == "GET" || method == "HEAD") && !has_body(); }

  // The values of a repeated header are joined by commas.
  std::optional<std::string> header(std::string_view name) const;

  // The target without a scheme, host, query, doubled slash or trailing slash.
  std::string path() const;

  // The host and port that the client asked for, if it said.
  std::optional<std::string> authority() const;
};

// Why the host turns a request away. No part of it comes from the client, so it may be logged.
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
