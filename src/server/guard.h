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

// "*", "*.example.com" or a host, in lower case and without its port. Empty if `text` is none of these.
std::optional<std::string> canonical_host(std::string_view text);

// "*", "null", "scheme://*" or an origin as a browser would send it. Empty if `text` is none of these.
std::optional<std::string> canonical_origin(std::string_view text);

// The name that this machine gives itself, in lower case.
std::string machine_name();

class Guard {
 public:
  // `exposed` is whether other machines can connect, and so may name this one by any of its addresses.
  Guard(const Access& access, bool exposed);

  // Refuses what a foreign web page could have sent: from its own origin, or through a name that it points here.
  std::optional<Refusal> check_site(const Head& head) const;

  // The tenant that the request's key stands for, or none if it lacks a valid one. Time does not depend on the keys.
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

// For a request without a valid key. Only a query of /health needs none.
std::optional<Refusal> check_keyless(const Head& head);

// The headers that go with the page's own files.
Headers page_headers();

// The headers that let a page read the response to a request that passed check_site().
Headers cors_headers(const Head& head);

// For OPTIONS, by which a browser asks whether it may send a request, the further headers that say yes.
std::optional<Headers> preflight_headers(const Head& head);

}  // namespace brinco::server
