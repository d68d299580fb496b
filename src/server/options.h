// Who may call a server, and what they may ask of it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace brinco::server {

struct Access {
  std::vector<std::string> keys;     // with none, everybody may call
  std::vector<std::string> origins;  // as canonical_origin() gives them
  std::vector<std::string> hosts;    // as canonical_host() gives them
};

// The parser holds the length of a header in 16 bits.
inline constexpr std::uint64_t kMostHeaderBytes = 64'000;

struct Limits {
  std::uint64_t body_bytes = 8'000'000;
  std::uint64_t header_bytes = kMostHeaderBytes;  // with the request line
  std::uint64_t backlog_bytes = 16'000'000;       // of a stream, that its reader has not taken
  int connections = 1024;                         // that are sending a body or waiting for the answer to one
  double idle_seconds = 30;                       // of waiting for a client
  double drain_seconds = 300;
};

struct ServerOptions {
  Access access;
  Limits limits;
  std::function<void(const std::string& line)> log;  // must not block; no line holds a client's text
};

}  // namespace brinco::server
