// Decides from a request's head whether it may be served: its Host, its Origin and its API key.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http.h"
#include "server/options.h"

namespace brinco::server {

// Normalises a value of --allow-host to "*", "*.example.com" or a host, in lower case and without a port. Empty if
// `text` is none of these.
std::optional<std::string> canonical_host(std::string_view text);

// Normalises a value of --allow-origin to "*", "null", "scheme://*" or an origin as a browser would send it. Empty if
// `text` is none of these.
std::optional<std::string> canonical_origin(std::string_view text);

// This machine's host name, in lower case.
std::string machine_name();

class Guard {
 public:
  // `exposed` is whether other machines can connect. If so, the Host header may be any IP address.
  Guard(const Access& access, bool exposed);

  // Refuses requests that another site's page could have sent: cross-origin requests, and those through DNS rebinding.
  std::optional<Refusal> check_site(const Head& head) const;

  // The tenant of the request's API key, or nothing if it has no valid key. Keys are compared in constant time.
  std::optional<std::string> tenant(const Head& head) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  static Digest digest(std::string_view key);
  std::optional<std::string> tenant_of(std::string_view key) const;
  bool allows_host(const std::string& host) const;
  bool allows_origin(const std::string& origin) const;

  std::vector<Digest> keys_;
  std::vector<std::string> origins_;
  std::vector<std::string> hosts_;
  bool exposed_;
};

// Refuses a request that has no valid key, unless it is a GET or HEAD of /health.
std::optional<Refusal> check_keyless(const Head& head);

// The security headers for the chat page's files.
Headers page_headers();

// The headers that let a page read the response to a request that passed check_site().
Headers cors_headers(const Head& head);

// For an OPTIONS request (a CORS preflight), the additional headers that allow the real request. Otherwise empty.
std::optional<Headers> preflight_headers(const Head& head);

}  // namespace brinco::server
