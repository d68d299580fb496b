// The HTTP state machine of one connection. It consumes and produces bytes, and has no socket or timer of its own.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/guard.h"
#include "server/request_reader.h"
#include "service/mailbox.h"
#include "service/service.h"

namespace brinco::server {

using Time = std::chrono::steady_clock::time_point;

Time seconds_from_now(double seconds);

// State that all sessions of a server share. It outlives them.
struct ServerState {
  service::Service& service;
  ServerOptions options;
  Guard guard;
  bool draining = false;
  int busy_sessions = 0;
  std::uint64_t body_bytes = 0;  // the total of the bodies that busy sessions hold
};

// A first-in, first-out buffer of bytes.
class ByteQueue {
 public:
  std::string_view bytes() const { return std::string_view(bytes_).substr(start_); }
  void push(std::string_view more) { bytes_ += more; }
  void pop(std::size_t count);

 private:
  std::string bytes_;
  std::size_t start_ = 0;
};

// Requests are answered one at a time, in order. All methods belong to one thread.
class Session {
 public:
  // The session calls `wake` when it needs a call of advance(). That may happen on any thread, but never after close().
  Session(ServerState& server, std::function<void()> wake);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // This stays true while a reply is generated, because only a read reveals that the client has disconnected.
  bool wants_input() const;
  void receive(std::string_view bytes);
  void end_input() { input_ended_ = true; }

  // Processes the input received and the service's output, until there is something to send or nothing to do.
  void advance();

  std::string_view unsent() const { return output_.bytes(); }
  void sent(std::size_t count);

  // When to call expire(). A client that is waiting for the server never times out, but its stream gets comments.
  Time deadline() const;
  void expire();

  // Closes the session. If the client expects a response, unsent() then holds the reason.
  void close_with_reason(const Refusal& reason);

  // Cancels the work in progress.
  void close();

  bool has_sent_all() const { return state_ == State::kLingering; }
  bool closed() const { return state_ == State::kClosed; }

  // Whether a complete request has arrived and its response is not yet fully sent.
  bool has_pending_response() const { return state_ == State::kWaiting || state_ == State::kSending; }

  // Whether the session counts against Limits::connections. Other sessions may be evicted to make room.
  bool busy() const { return busy_; }

 private:
  enum class State {
    kHead,
    kBody,
    kWaiting,    // for the service
    kSending,    // the rest of a finished response
    kLingering,  // discarding input; closing with input unread would reset the connection and lose the response
    kClosed,
  };

  void start_request();
  bool parse();
  void read_head();
  void route();
  std::optional<Refusal> admit();
  void read_body();
  void call_service();
  void poll_service();
  void stream(std::string_view events);
  void end_stream();
  void start_chunks();
  void queue_chunk(std::string_view data);
  void send_next_piece();
  void reserve_buffers();
  void refuse(const Refusal& refusal);
  void respond(const service::Response& response);
  void send_head(int status);
  void end_exchange();
  void release_slot();
  void queue(std::string_view bytes);
  void restart_idle_timer();

  ServerState& server_;
  const Limits& limits_;
  std::function<void()> wake_;
  State state_ = State::kHead;
  ByteQueue input_;
  ByteQueue output_;
  service::Reservation buffer_memory_;  // for input_ and output_
  Time deadline_;
  Time next_comment_;
  bool input_ended_ = false;
  bool answered_before_ = false;

  // The state of the current request.
  std::unique_ptr<RequestReader> reader_;
  Head head_;
  Headers headers_;  // for its response
  std::string tenant_;
  std::uint64_t body_bytes_ = 0;
  service::Reservation body_memory_;
  std::shared_ptr<service::PiecewiseBody> rest_;  // of the response
  std::shared_ptr<service::Mailbox> mailbox_;
  std::unique_ptr<service::Exchange> exchange_;
  bool busy_ = false;
  bool streaming_ = false;
  bool keep_alive_ = false;
};

}  // namespace brinco::server
