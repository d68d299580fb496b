#include "server/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <list>
#include <utility>  // before Asio 1.74, which needs it and does not include it
//
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/fail.h"
#include "server/session.h"

namespace brinco::server {
namespace {

namespace asio = boost::asio;
using Socket = asio::posix::stream_descriptor;
using ErrorCode = boost::system::error_code;

// Connections accepted beyond the limit, so that /health still answers and other requests get a 429.
constexpr std::size_t kSpareConnections = 64;

// The most work that one connection does before the others get a turn.
constexpr std::size_t kBytesPerTurn = std::size_t{64} << 10;
constexpr int kWritesPerTurn = 8;

constexpr double kAcceptPauseSeconds = 0.05;

// Errors are ignored, because the server works without any of these options.
void set_socket_options(int descriptor) {
  const auto set = [descriptor](int level, int name, int value) {
    ::setsockopt(descriptor, level, name, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // Without this, the kernel buffers megabytes for a slow reader, and reports the socket writable only after a third of
  // them have been read.
  set(IPPROTO_TCP, TCP_NOTSENT_LOWAT, 64 << 10);
  // Detects a client whose machine went away while it was waiting.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
}

// The usual soft limit of 1,024 descriptors is for programs that call select().
void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

bool is_transient(int code) { return code == EAGAIN || code == EINTR; }

// Moves bytes between a socket and its session. Its pending operations do not keep it alive.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // `on_turn` is called after each turn, and may destroy the connection if it has closed.
  Connection(asio::io_context& io, Socket socket, std::function<void()> on_turn)
      : io_(io), socket_(std::move(socket)), timer_(io), on_turn_(std::move(on_turn)) {}

  void start(ServerState& server) {
    log_ = server.options.log;
    session_ = std::make_unique<Session>(server, [this, self = weak_from_this()] { wake(io_, self); });
    take_turn(&Connection::read);
  }

  const Session& session() const { return *session_; }

  // Closes the connection. The reason is sent only if the socket accepts it without blocking.
  void close_with_reason(const Refusal& reason) {
    session_->close_with_reason(reason);
    if (!session_->unsent().empty()) write();
  }

 private:
  using Step = void (Connection::*)();

  // Callable from any thread. It locks the weak pointer only on the server's thread, where the connection must be
  // destroyed.
  static void wake(asio::io_context& io, const std::weak_ptr<Connection>& self) {
    asio::post(io, [self] {
      if (const auto connection = self.lock()) connection->take_turn(nullptr);
    });
  }

  auto handler_for(Step step) {
    return [self = weak_from_this(), step](const ErrorCode& error_code) {
      const auto connection = self.lock();
      if (connection && error_code != asio::error::operation_aborted) connection->take_turn(step);
    };
  }

  void take_turn(Step first) {
    try {
      if (first != nullptr) (this->*first)();
      flush();
      if (!session_->closed()) wait();
    } catch (const std::exception& error) {
      log_(cat("Dropped a connection: ", error.what()));
      session_->close();
    }
    on_turn_();
  }

  void read() {
    awaits_input_ = false;
    std::array<char, kBytesPerTurn> bytes;
    const ssize_t count = ::recv(socket_.native_handle(), bytes.data(), bytes.size(), 0);
    if (count > 0) {
      session_->receive({bytes.data(), static_cast<std::size_t>(count)});
    } else if (count == 0) {
      session_->end_input();
    } else if (!is_transient(errno)) {
      session_->close();
    }
  }

  // Returns whether all pending output was written.
  bool write() {
    const std::string_view bytes = session_->unsent();
    const ssize_t count = ::send(socket_.native_handle(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count > 0) {
      session_->sent(count);
    } else if (!is_transient(errno)) {
      session_->close();
    }
    return session_->unsent().empty();
  }

  void flush() {
    for (int writes = 0; writes < kWritesPerTurn; ++writes) {
      session_->advance();
      if (session_->closed() || session_->unsent().empty() || awaits_writable_ || !write()) return;
    }
    wake(io_, weak_from_this());
  }

  void wait() {
    if (session_->has_sent_all() && !std::exchange(shut_down_, true)) ::shutdown(socket_.native_handle(), SHUT_WR);
    if (session_->wants_input() && !std::exchange(awaits_input_, true)) {
      socket_.async_wait(Socket::wait_read, handler_for(&Connection::read));
    }
    if (!session_->unsent().empty() && !std::exchange(awaits_writable_, true)) {
      socket_.async_wait(Socket::wait_write, handler_for(&Connection::on_writable));
    }
    // The timer is reset only for an earlier deadline. If the deadline moved later, the timer fires and is set again.
    if (session_->deadline() < timer_deadline_) {
      timer_deadline_ = session_->deadline();
      timer_.expires_at(timer_deadline_);
      timer_.async_wait(handler_for(&Connection::on_timer));
    }
  }

  void on_writable() { awaits_writable_ = false; }

  void on_timer() {
    timer_deadline_ = Time::max();
    if (session_->deadline() <= Time::clock::now()) session_->expire();
  }

  asio::io_context& io_;
  Socket socket_;
  asio::steady_timer timer_;
  std::function<void()> on_turn_;
  std::function<void(const std::string&)> log_;
  std::unique_ptr<Session> session_;
  Time timer_deadline_ = Time::max();
  bool awaits_input_ = false;
  bool awaits_writable_ = false;
  bool shut_down_ = false;
};

class Server {
 public:
  Server(Listener& listener, service::Service& service, const ServerOptions& options)
      : server_{service, options, Guard(options.access, listener.exposed())} {
    raise_descriptor_limit();
    await_signal();
    for (const int descriptor : listener.listen()) {
      await_connection(acceptors_.emplace_back(Acceptor{Socket(io_, descriptor), asio::steady_timer(io_)}));
    }
  }

  void run() {
    io_.run();
    const Refusal reason{503, "shutting_down", "The server stopped before it could answer."};
    for (const auto& connection : connections_) {
      if (connection->session().has_pending_response() || connection->session().busy())
        connection->close_with_reason(reason);
    }
  }

 private:
  struct Acceptor {
    Socket socket;
    asio::steady_timer pause;
  };
  using Connections = std::list<std::shared_ptr<Connection>>;

  void await_connection(Acceptor& acceptor) {
    acceptor.socket.async_wait(Socket::wait_read, [this, &acceptor](const ErrorCode&) {
      if (accept(acceptor)) return await_connection(acceptor);
      acceptor.pause.expires_at(seconds_from_now(kAcceptPauseSeconds));
      acceptor.pause.async_wait([this, &acceptor](const ErrorCode&) { await_connection(acceptor); });
    });
  }

  // Returns false if the system is out of descriptors or memory, in which case an immediate retry would busy-loop.
  bool accept(Acceptor& acceptor) {
    const int descriptor = ::accept4(acceptor.socket.native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (descriptor < 0)
      return is_transient(errno) || errno == ECONNABORTED || (errno == EMFILE && evict_idle_connection());
    Socket socket(io_);
    ErrorCode error_code;
    socket.assign(descriptor, error_code);  // NOLINT(bugprone-unused-return-value)
    if (error_code) {
      ::close(descriptor);
      return false;
    }
    set_socket_options(descriptor);
    if (connections_.size() >= server_.options.limits.connections + kSpareConnections) evict_idle_connection();
    const auto entry = connections_.emplace(connections_.end());
    const auto connection = std::make_shared<Connection>(io_, std::move(socket), [this, entry] { after_turn(entry); });
    *entry = connection;
    connection->start(server_);
    return true;
  }

  // Closes the least recently active connection that is not busy. Returns false if all are busy.
  bool evict_idle_connection() {
    const auto oldest_idle = std::ranges::find_if(connections_, [](auto& one) { return !one->session().busy(); });
    if (oldest_idle == connections_.end()) return false;
    (*oldest_idle)
        ->close_with_reason({429, "too_many_connections", "Too many connections are open (--max-connections)."});
    connections_.erase(oldest_idle);
    return true;
  }

  void after_turn(Connections::iterator entry) {
    if ((*entry)->session().closed()) {
      connections_.erase(entry);
    } else {
      connections_.splice(connections_.end(), connections_, entry);
    }
    if (server_.draining && pending_responses() == 0) io_.stop();
  }

  std::ptrdiff_t pending_responses() const {
    return std::ranges::count_if(connections_, [](auto& one) { return one->session().has_pending_response(); });
  }

  void await_signal() {
    signals_.async_wait([this](const ErrorCode&, int) { server_.draining ? stop("at the second signal") : drain(); });
  }

  void drain() {
    server_.draining = true;
    server_.service.drain();
    const std::ptrdiff_t pending = pending_responses();
    if (pending == 0) return io_.stop();
    server_.options.log(
        cat("Finishing ", pending, pending == 1 ? " request" : " requests", ". Another signal stops at once."));
    drain_timer_.expires_at(seconds_from_now(server_.options.limits.drain_seconds));
    drain_timer_.async_wait([this](const ErrorCode&) { stop("at the time limit (--drain-timeout)"); });
    await_signal();
  }

  void stop(const char* when) {
    server_.options.log(cat("Stopping ", when, ", with ", pending_responses(), " unfinished."));
    io_.stop();
  }

  ServerState server_;
  asio::io_context io_{1};
  asio::signal_set signals_{io_, SIGINT, SIGTERM};
  asio::steady_timer drain_timer_{io_};
  std::list<Acceptor> acceptors_;
  Connections connections_;  // least recently active first
};

}  // namespace

void serve(Listener& listener, service::Service& service, const ServerOptions& options,
           const std::function<void()>& on_ready) {
  Server server(listener, service, options);
  on_ready();
  server.run();
}

}  // namespace brinco::server
