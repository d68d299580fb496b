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
using Failure = boost::system::error_code;

// Connections beyond the limit, so that /health is answered and others can be told why they are not.
constexpr std::size_t kSpareConnections = 64;

// What one connection may do before the others have their turn.
constexpr std::size_t kBytesPerTurn = std::size_t{64} << 10;
constexpr int kWritesPerTurn = 8;

constexpr double kAcceptPauseSeconds = 0.05;

// A system that lacks one of these serves all the same.
void tune(int descriptor) {
  const auto set = [descriptor](int level, int name, int value) {
    ::setsockopt(descriptor, level, name, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // Else the kernel takes megabytes for a slow reader, and tells of its progress only a third of those at a time.
  set(IPPROTO_TCP, TCP_NOTSENT_LOWAT, 64 << 10);
  // Finds a client whose machine vanished while it waited.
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
  // `on_turn` follows each turn, and may drop a connection that has closed.
  Connection(asio::io_context& io, Socket socket, std::function<void()> on_turn)
      : io_(io), socket_(std::move(socket)), timer_(io), on_turn_(std::move(on_turn)) {}

  void start(Shared& shared) {
    log_ = shared.options.log;
    session_ = std::make_unique<Session>(shared, [this, self = weak_from_this()] { wake(io_, self); });
    take_turn(&Connection::read);
  }

  const Session& session() const { return *session_; }

  // The reason goes out only if the socket takes it at once.
  void dismiss(const Refusal& reason) {
    session_->dismiss(reason);
    if (!session_->unsent().empty()) write();
  }

 private:
  using Step = void (Connection::*)();

  // From any thread. It takes no share in the connection there, which must end on its own thread.
  static void wake(asio::io_context& io, const std::weak_ptr<Connection>& self) {
    asio::post(io, [self] {
      if (const auto connection = self.lock()) connection->take_turn(nullptr);
    });
  }

  auto then(Step step) {
    return [self = weak_from_this(), step](const Failure& failure) {
      const auto connection = self.lock();
      if (connection && failure != asio::error::operation_aborted) connection->take_turn(step);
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

  // Whether the socket took everything.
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
      if (session_->closed() || session_->unsent().empty() || awaits_room_ || !write()) return;
    }
    wake(io_, weak_from_this());
  }

  void wait() {
    if (session_->has_sent_all() && !std::exchange(shut_down_, true)) ::shutdown(socket_.native_handle(), SHUT_WR);
    if (session_->wants_input() && !std::exchange(awaits_input_, true)) {
      socket_.async_wait(Socket::wait_read, then(&Connection::read));
    }
    if (!session_->unsent().empty() && !std::exchange(awaits_room_, true)) {
      socket_.async_wait(Socket::wait_write, then(&Connection::on_room));
    }
    // Deadlines mostly move later, and then the timer is left to ring and be set again.
    if (session_->deadline() < alarm_) {
      alarm_ = session_->deadline();
      timer_.expires_at(alarm_);
      timer_.async_wait(then(&Connection::on_alarm));
    }
  }

  void on_room() { awaits_room_ = false; }

  void on_alarm() {
    alarm_ = Time::max();
    if (session_->deadline() <= Time::clock::now()) session_->expire();
  }

  asio::io_context& io_;
  Socket socket_;
  asio::steady_timer timer_;
  std::function<void()> on_turn_;
  std::function<void(const std::string&)> log_;
  std::unique_ptr<Session> session_;
  Time alarm_ = Time::max();
  bool awaits_input_ = false;
  bool awaits_room_ = false;
  bool shut_down_ = false;
};

class Server {
 public:
  Server(Listener& listener, service::Service& service, const ServerOptions& options)
      : shared_{service, options, Guard(options.access, listener.exposed())} {
    raise_descriptor_limit();
    await_signal();
    for (const int descriptor : listener.listen()) {
      await_client(doors_.emplace_back(Door{Socket(io_, descriptor), asio::steady_timer(io_)}));
    }
  }

  void run() {
    io_.run();
    const Refusal reason{503, "shutting_down", "The server stopped before it could answer."};
    for (const auto& connection : connections_) {
      if (connection->session().owes_answer() || connection->session().busy()) connection->dismiss(reason);
    }
  }

 private:
  struct Door {
    Socket socket;
    asio::steady_timer pause;
  };
  using Connections = std::list<std::shared_ptr<Connection>>;

  void await_client(Door& door) {
    door.socket.async_wait(Socket::wait_read, [this, &door](const Failure&) {
      if (accept(door)) return await_client(door);
      door.pause.expires_at(seconds_from_now(kAcceptPauseSeconds));
      door.pause.async_wait([this, &door](const Failure&) { await_client(door); });
    });
  }

  // False if the system is out of something, in which case trying again at once would spin.
  bool accept(Door& door) {
    const int descriptor = ::accept4(door.socket.native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (descriptor < 0) return is_transient(errno) || errno == ECONNABORTED || (errno == EMFILE && make_room());
    Socket socket(io_);
    Failure failure;
    socket.assign(descriptor, failure);  // NOLINT(bugprone-unused-return-value)
    if (failure) {
      ::close(descriptor);
      return false;
    }
    tune(descriptor);
    if (connections_.size() >= shared_.options.limits.connections + kSpareConnections) make_room();
    const auto place = connections_.emplace(connections_.end());
    const auto connection = std::make_shared<Connection>(io_, std::move(socket), [this, place] { after_turn(place); });
    *place = connection;
    connection->start(shared_);
    return true;
  }

  // Closes the connection that has been quiet for longest, unless all are busy.
  bool make_room() {
    const auto quietest = std::ranges::find_if(connections_, [](auto& one) { return !one->session().busy(); });
    if (quietest == connections_.end()) return false;
    (*quietest)->dismiss({429, "too_many_connections", "Too many connections are open (--max-connections)."});
    connections_.erase(quietest);
    return true;
  }

  void after_turn(Connections::iterator place) {
    if ((*place)->session().closed()) {
      connections_.erase(place);
    } else {
      connections_.splice(connections_.end(), connections_, place);
    }
    if (shared_.draining && owed_answers() == 0) io_.stop();
  }

  std::ptrdiff_t owed_answers() const {
    return std::ranges::count_if(connections_, [](auto& one) { return one->session().owes_answer(); });
  }

  void await_signal() {
    signals_.async_wait([this](const Failure&, int) { shared_.draining ? stop("at the second signal") : drain(); });
  }

  void drain() {
    shared_.draining = true;
    shared_.service.drain();
    const std::ptrdiff_t owed = owed_answers();
    if (owed == 0) return io_.stop();
    shared_.options.log(
        cat("Finishing ", owed, owed == 1 ? " request" : " requests", ". Another signal stops at once."));
    drain_timer_.expires_at(seconds_from_now(shared_.options.limits.drain_seconds));
    drain_timer_.async_wait([this](const Failure&) { stop("at the time limit (--drain-timeout)"); });
    await_signal();
  }

  void stop(const char* when) {
    shared_.options.log(cat("Stopping ", when, ", with ", owed_answers(), " unfinished."));
    io_.stop();
  }

  Shared shared_;
  asio::io_context io_{1};
  asio::signal_set signals_{io_, SIGINT, SIGTERM};
  asio::steady_timer drain_timer_{io_};
  std::list<Door> doors_;
  Connections connections_;  // the quietest first
};

}  // namespace

void serve(Listener& listener, service::Service& service, const ServerOptions& options,
           const std::function<void()>& on_ready) {
  Server server(listener, service, options);
  on_ready();
  server.run();
}

}  // namespace brinco::server
