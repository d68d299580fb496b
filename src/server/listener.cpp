#include "server/listener.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/fail.h"
#include "base/strings.h"
#include "server/http.h"

namespace brinco::server {
namespace {

// With port 0, the port picked for the first address may be in use on the next, so binding is retried.
constexpr int kPortAttempts = 16;

void set_option(int descriptor, int level, int name, int value) {
  ::setsockopt(descriptor, level, name, &value, sizeof value);
}

[[noreturn]] void fail_to_listen(const std::string& address, int code) {
  fail("cannot listen on ", address, ": ", std::generic_category().message(code),
       code == EADDRINUSE ? "; choose another with --port" : "");
}

}  // namespace

struct Listener::Address {
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  };

  bool is_v4() const { return any.sa_family == AF_INET; }
  socklen_t size() const { return is_v4() ? sizeof v4 : sizeof v6; }
  in_port_t& port() { return is_v4() ? v4.sin_port : v6.sin6_port; }

  bool is_loopback() const {
    return is_v4() ? ntohl(v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(&v6.sin6_addr);
  }

  std::string host() const {
    std::array<char, NI_MAXHOST> text{};
    ::getnameinfo(&any, size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    return is_v4() ? text.data() : cat("[", text.data(), "]");
  }
};

std::vector<Listener::Address> Listener::resolve(const std::string& host) {
  // Clients may resolve this name to either address, whatever /etc/hosts says.
  if (lower_case(host) == "localhost") return {resolve("127.0.0.1").front(), resolve("::1").front()};
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string name = bracketed ? host.substr(1, host.size() - 2) : host;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(name.c_str(), nullptr, &hints, &found); code != 0) {
    throw InvalidArgument("host", cat("cannot find \"", host, "\": ", ::gai_strerror(code)));
  }
  std::vector<Address> addresses;
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    Address address{};
    std::memcpy(&address, one->ai_addr, std::min<std::size_t>(one->ai_addrlen, sizeof address));
    const auto same = [&](const Address& other) { return other.host() == address.host(); };
    if (std::ranges::none_of(addresses, same)) addresses.push_back(address);
  }
  ::freeaddrinfo(found);
  return addresses;
}

Listener::Listener(const std::string& host, int port) {
  const std::vector<Address> addresses = resolve(host);
  for (int attempt = 1; descriptors_.empty(); ++attempt) {
    port_ = port;
    int code = 0;
    std::string failed;
    for (const Address& address : addresses) {
      const int error = add(address);
      const bool unavailable = error == EAFNOSUPPORT || error == EADDRNOTAVAIL;  // such as IPv6 in a container
      if (error == 0 || (unavailable && code != 0)) continue;
      code = error;
      failed = cat(address.host(), ":", port_);
      if (unavailable) continue;
      close();
      break;
    }
    const bool may_retry = port == 0 && code == EADDRINUSE && attempt < kPortAttempts;
    if (descriptors_.empty() && !may_retry) fail_to_listen(failed, code);
  }
}

Listener::~Listener() { close(); }

// Returns 0, or the errno of the failure.
int Listener::add(Address address) {
  const int descriptor = ::socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (descriptor < 0) return errno;
  if (!address.is_v4()) set_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  address.port() = htons(static_cast<in_port_t>(port_));
  socklen_t size = address.size();

  // With SO_REUSEADDR, a second server could bind the port while this one loads. So it is used only as a fallback, for
  // a port that the previous run's closed connections still hold.
  int result = ::bind(descriptor, &address.any, size);
  if (result != 0 && errno == EADDRINUSE) {
    set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
    result = ::bind(descriptor, &address.any, size);
  }
  if (result != 0 || ::getsockname(descriptor, &address.any, &size) != 0) {
    const int code = errno;
    ::close(descriptor);
    return code;
  }
  port_ = ntohs(address.port());
  exposed_ |= !address.is_loopback();
  descriptors_.push_back(descriptor);
  addresses_.push_back(cat(address.host(), ":", port_));
  return 0;
}

void Listener::close() {
  for (const int descriptor : descriptors_) ::close(descriptor);
  descriptors_.clear();
  addresses_.clear();
}

std::string Listener::url() const {
  const std::string& first = addresses_.front();
  if (first.starts_with("0.0.0.0:") || first.starts_with("[::]:")) return cat("http://127.0.0.1:", port_);
  return "http://" + first;
}

std::vector<int> Listener::listen() {
  for (std::size_t at = 0; at < descriptors_.size(); ++at) {
    set_option(descriptors_[at], SOL_SOCKET, SO_REUSEADDR, 1);  // accepted sockets inherit this
    if (::listen(descriptors_[at], SOMAXCONN) != 0) fail_to_listen(addresses_[at], errno);
  }
  return std::exchange(descriptors_, {});
}

}  // namespace brinco::server
