// The server's listening sockets. They are bound before the models load, so that a port in use is reported early.
#pragma once

#include <string>
#include <vector>

namespace brinco::server {

class Listener {
 public:
  // Binds every address of `host`; "localhost" means both 127.0.0.1 and ::1. Port 0 picks a free port. Errors name the
  // address and the system's reason.
  Listener(const std::string& host, int port);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int port() const { return port_; }

  // Whether other machines can connect.
  bool exposed() const { return exposed_; }

  // Such as "127.0.0.1:8080" and "[::1]:8080".
  const std::vector<std::string>& addresses() const { return addresses_; }

  // Where a client on this machine finds the server.
  std::string url() const;

  // Starts listening; until then, connections are refused. The caller takes ownership of the descriptors.
  std::vector<int> listen();

 private:
  struct Address;

  static std::vector<Address> resolve(const std::string& host);
  int add(Address address);
  void close();

  std::vector<int> descriptors_;
  std::vector<std::string> addresses_;
  int port_ = 0;
  bool exposed_ = false;
};

}  // namespace brinco::server
