// The server's access control and resource limits.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace brinco::server {

struct Access {
  std::vector<std::string> keys;     // if empty, no key is required
  std::vector<std::string> origins;  // as canonical_origin() gives them
  std::vector<std::string> hosts;    // as canonical_host() gives them
};

// Beast stores the length of a header in 16 bits.
inline constexpr std::uint64_t kMostHeaderBytes = 64'000;

struct Limits {
  std::uint64_t body_bytes = 8'000'000;
  std::uint64_t header_bytes = kMostHeaderBytes;  // including the request line
  std::uint64_t backlog_bytes = 16'000'000;       // of a stream's output that the client has not yet read
  int connections = 1024;                         // that are sending a body or waiting for the response to one
  double idle_seconds = 30;                       // the longest wait for a client to send or read
  double drain_seconds = 300;
  double keep_alive_seconds = 15;  // the longest silence in a stream, after which it gets a comment
};

struct ServerOptions {
  Access access;
  Limits limits;
  std::function<void(const std::string& line)> log;  // must not block; lines never contain a client's text
};

}  // namespace brinco::server
