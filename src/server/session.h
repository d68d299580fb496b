// What one connection does with the bytes that it gets, and what it has to send. It has no socket and no timer.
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

// What the sessions of a server have in common. It outlives them.
struct Shared {
  service::Service& service;
  ServerOptions options;
  Guard guard;
  bool draining = false;
  int busy_sessions = 0;
  std::uint64_t body_bytes = 0;  // of the requests that those are reading or answering
};

// Bytes that join at the back and leave from the front.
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
  // `wake` asks for a call of advance(). It comes from any thread, but never once the session has closed.
  Session(Shared& shared, std::function<void()> wake);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Also while a reply is being made, since only reading shows that the client has gone.
  bool wants_input() const;
  void receive(std::string_view bytes);
  void end_input() { input_ended_ = true; }

  // Does what the input and the service allow, up to the next thing to send.
  void advance();

  std::string_view unsent() const { return output_.bytes(); }
  void sent(std::size_t count);

  // When to call expire(). There is none while the client is the one who waits.
  Time deadline() const;
  void expire();

  // Closes, with the reason in unsent() if the client has one coming.
  void dismiss(const Refusal& reason);

  // Cancels the work in progress.
  void close();

  bool has_sent_all() const { return state_ == State::kLingering; }
  bool closed() const { return state_ == State::kClosed; }

  // Whether a request that arrived whole still waits for some of its answer.
  bool owes_answer() const { return state_ == State::kWaiting || state_ == State::kSending; }

  // Whether it counts against Limits::connections. Any other may be dismissed to make room.
  bool busy() const { return busy_; }

 private:
  enum class State {
    kHead,
    kBody,
    kWaiting,    // for the service
    kSending,    // the end of an answer
    kLingering,  // dropping input, since closing on it would reset the connection and lose the answer
    kClosed,
  };

  void start_request();
  bool parse();
  void read_head();
  void route();
  std::optional<Refusal> admit();
  void read_body();
  void call_service();
  void collect();
  void stream(std::string_view events);
  void end_stream();
  void refuse(const Refusal& refusal);
  void respond(const service::Response& response);
  void send_head(int status);
  void end_exchange();
  void release();
  void queue(std::string_view bytes);
  void wait_for_client();

  Shared& shared_;
  const Limits& limits_;
  std::function<void()> wake_;
  State state_ = State::kHead;
  ByteQueue input_;
  ByteQueue output_;
  Time deadline_;
  bool input_ended_ = false;
  bool answered_before_ = false;

  // Of the request at hand.
  std::unique_ptr<RequestReader> reader_;
  Head head_;
  Headers headers_;  // for its response
  std::string tenant_;
  std::uint64_t body_bytes_ = 0;
  std::shared_ptr<service::Mailbox> mailbox_;
  std::unique_ptr<service::Exchange> exchange_;
  bool busy_ = false;
  bool streaming_ = false;
  bool keep_alive_ = false;
};

}  // namespace brinco::server
