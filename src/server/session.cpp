#include "server/session.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/strings.h"
#include "server/page/page.h"

namespace brinco::server {
namespace {

// Of requests that wait behind the one at hand.
constexpr std::size_t kMostUnreadBytes = std::size_t{1} << 20;

// All bodies together may take this many times what one may.
constexpr int kBodiesAtOnce = 32;

// Each byte of a body buys this much time, so one that trickles in at under 1 kB a second runs out of it.
constexpr std::chrono::milliseconds kTimePerByte{1};

}  // namespace

Time seconds_from_now(double seconds) {
  return Time::clock::now() + std::chrono::duration_cast<Time::duration>(std::chrono::duration<double>(seconds));
}

void ByteQueue::pop(std::size_t count) {
  start_ += count;
  if (2 * start_ < bytes_.size()) return;
  std::string(bytes()).swap(bytes_);  // which also gives the memory back
  start_ = 0;
}

Session::Session(Shared& shared, std::function<void()> wake)
    : shared_(shared), limits_(shared.options.limits), wake_(std::move(wake)) {
  start_request();
}

Session::~Session() { close(); }

bool Session::wants_input() const { return !closed() && !input_ended_ && input_.bytes().size() < kMostUnreadBytes; }

void Session::receive(std::string_view bytes) {
  if (state_ != State::kLingering) input_.push(bytes);
}

void Session::advance() {
  if (state_ == State::kSending && unsent().empty()) {
    release();
    answered_before_ = true;
    if (keep_alive_) {
      start_request();
    } else {
      state_ = State::kLingering;
      input_.pop(input_.bytes().size());
      wait_for_client();
    }
  }
  if (state_ == State::kHead) read_head();
  if (state_ == State::kBody) read_body();
  if (state_ == State::kWaiting) collect();

  // TCP does not tell a client that has gone from one that has only stopped sending.
  if (!input_ended_ || state_ == State::kSending || closed()) return;
  if (reader_ && reader_->started()) {
    refuse({400, "invalid_http", "The connection ended within the request."});
  } else {
    close();
  }
}

void Session::sent(std::size_t count) {
  output_.pop(count);
  if (owes_answer()) wait_for_client();
}

Time Session::deadline() const { return state_ == State::kWaiting && unsent().empty() ? Time::max() : deadline_; }

void Session::expire() {
  if (reader_ && reader_->started()) {
    refuse({408, "request_timeout", "The request took too long to arrive (--idle-timeout)."});
    return;
  }
  if (owes_answer()) shared_.options.log("Dropped a client that stopped reading (--idle-timeout).");
  close();
}

void Session::dismiss(const Refusal& reason) {
  head_.keep_alive = false;
  if (state_ == State::kWaiting) collect();
  if (state_ == State::kWaiting && streaming_) {
    stream(cat("data: ", service::error_response(reason.status, reason.message, reason.code).body, "\n\n"));
    end_stream();
  } else if (state_ == State::kWaiting || (reader_ && (reader_->started() || !answered_before_))) {
    refuse(reason);
  }
  close();
}

void Session::close() {
  state_ = State::kClosed;
  end_exchange();
  release();
}

void Session::start_request() {
  state_ = State::kHead;
  reader_ = std::make_unique<RequestReader>(limits_);
  head_ = {};
  headers_.clear();
  streaming_ = false;
  wait_for_client();
}

// False if the request was refused.
bool Session::parse() {
  const RequestReader::Progress progress = reader_->read(input_.bytes());
  input_.pop(progress.used);
  if (progress.refusal) refuse(*progress.refusal);
  return !progress.refusal;
}

void Session::read_head() {
  const bool was_idle = !reader_->started();
  if (!parse()) return;
  if (was_idle && reader_->started()) wait_for_client();  // once for the whole head, however it trickles in
  if (!reader_->has_head()) return;
  head_ = reader_->head();
  route();
}

// Answers what needs no service, and otherwise goes on to the body.
void Session::route() {
  std::optional<Refusal> refusal = shared_.guard.check_site(head_);
  if (!refusal) {
    headers_ = cors_headers(head_);
    refusal = reader_->check_body(head_);
  }
  if (refusal) return refuse(*refusal);

  if (const std::optional<Headers> allowed = preflight_headers(head_)) {
    headers_.insert(headers_.end(), allowed->begin(), allowed->end());
    return respond({.status = 204});
  }
  if (const std::optional<Asset> asset = find_asset(head_.path())) {
    if (head_.method != "GET" && head_.method != "HEAD") {
      headers_.push_back({"Allow", "GET, HEAD"});
      return refuse({405, "method_not_allowed", "This path is the page, which takes GET. The API is under /v1."});
    }
    std::ranges::copy(page_headers(), std::back_inserter(headers_));
    return respond({.content_type = std::string(asset->content_type), .body = std::string(asset->body)});
  }

  refusal = admit();
  if (refusal) return refuse(*refusal);
  state_ = State::kBody;
  wait_for_client();
  if (head_.header("expect") && head_.has_body() && !head_.old_version) queue("HTTP/1.1 100 Continue\r\n\r\n");
}

std::optional<Refusal> Session::admit() {
  const std::optional<std::string> tenant = shared_.guard.tenant(head_);
  if (std::optional<Refusal> refusal = tenant ? std::nullopt : check_keyless(head_)) return refusal;
  tenant_ = tenant.value_or("");
  if (const auto expected = head_.header("expect"); expected && lower_case(*expected) != "100-continue") {
    return Refusal{417, "expectation_failed", "The only Expect header that the server knows is 100-continue."};
  }
  if (head_.is_query()) return std::nullopt;
  if (shared_.busy_sessions >= limits_.connections) {
    return Refusal{429, "too_many_connections",
                   cat("All ", limits_.connections, " connections are in use (--max-connections). Try again soon.")};
  }
  busy_ = true;
  ++shared_.busy_sessions;
  return std::nullopt;
}

void Session::read_body() {
  if (!parse()) return;
  const std::uint64_t arrived = reader_->body_size() - body_bytes_;
  body_bytes_ += arrived;
  shared_.body_bytes += arrived;
  const Time bought = deadline_ + static_cast<int>(arrived) * kTimePerByte;
  deadline_ = std::min(bought, seconds_from_now(limits_.idle_seconds));
  if (arrived > 0 && shared_.body_bytes / kBodiesAtOnce > limits_.body_bytes) {
    refuse({429, "too_many_bodies", "The requests in progress hold all the memory for bodies. Try again soon."});
  } else if (reader_->done()) {
    call_service();
  }
}

void Session::call_service() {
  service::Call call{head_.method == "HEAD" ? "GET" : head_.method, head_.path(), reader_->take_body(), tenant_};
  reader_.reset();
  state_ = State::kWaiting;
  mailbox_ = std::make_shared<service::Mailbox>(wake_);
  exchange_ = shared_.service.handle(std::move(call), mailbox_);
}

void Session::collect() {
  const service::Mailbox::Mail mail = mailbox_->take();
  if (mail.response) return respond(*mail.response);
  if (!mail.events.empty() && unsent().size() > limits_.backlog_bytes) {
    shared_.options.log("Dropped a client that fell too far behind its stream (--max-backlog).");
    return close();
  }
  if (!mail.events.empty() || mail.finished) stream(mail.events);
  if (mail.finished) end_stream();
}

void Session::stream(std::string_view events) {
  // HTTP/1.0 has no chunks, so there the end of the connection ends the body.
  if (!std::exchange(streaming_, true)) {
    headers_.push_back({"Content-Type", "text/event-stream"});
    headers_.push_back({"X-Accel-Buffering", "no"});
    if (head_.old_version) {
      head_.keep_alive = false;
    } else {
      headers_.push_back({"Transfer-Encoding", "chunked"});
    }
    send_head(200);
  }
  if (!events.empty()) queue(head_.old_version ? std::string(events) : format_chunk(events));
}

void Session::end_stream() {
  if (!head_.old_version) queue(format_chunk(""));
  end_exchange();
  state_ = State::kSending;
  if (unsent().empty()) wake_();  // since no write will bring the next step about
}

void Session::refuse(const Refusal& refusal) {
  shared_.service.count_refusal(refusal.status);
  shared_.options.log(cat("Refused with ", refusal.status, ": ", refusal.message));
  respond(service::error_response(refusal.status, refusal.message, refusal.code));
}

void Session::respond(const service::Response& response) {
  const int status = response.status;
  if (status != 204) {
    headers_.push_back({"Content-Type", response.content_type});
    headers_.push_back({"Content-Length", std::to_string(response.body.size())});
  }
  if (!response.allow.empty()) headers_.push_back({"Allow", response.allow});
  if (status == 401) headers_.push_back({"WWW-Authenticate", "Bearer"});
  if (status == 429 || status == 503) headers_.push_back({"Retry-After", "1"});
  send_head(status);
  if (head_.method != "HEAD") queue(response.body);
  reader_.reset();
  end_exchange();
  state_ = State::kSending;
}

void Session::send_head(int status) {
  const bool body_unread = reader_ && (!reader_->done() || head_.header("transfer-encoding"));
  keep_alive_ = head_.keep_alive && !body_unread && !shared_.draining;
  headers_.push_back({"Connection", keep_alive_ ? "keep-alive" : "close"});
  // Clients that read this stop short of it, and so never send on a connection that is being closed.
  if (keep_alive_) headers_.push_back({"Keep-Alive", cat("timeout=", static_cast<int>(limits_.idle_seconds))});
  headers_.push_back({"Cache-Control", streaming_ ? "no-cache, no-store, no-transform" : "no-store"});
  headers_.push_back({"X-Content-Type-Options", "nosniff"});
  queue(format_head(status, headers_));
}

void Session::end_exchange() {
  if (mailbox_) mailbox_->close();
  mailbox_.reset();
  exchange_.reset();
  shared_.body_bytes -= std::exchange(body_bytes_, 0);
}

void Session::release() {
  if (std::exchange(busy_, false)) --shared_.busy_sessions;
}

// Adding to what a client has not taken gives it no more time.
void Session::queue(std::string_view bytes) {
  if (unsent().empty()) wait_for_client();
  output_.push(bytes);
}

void Session::wait_for_client() { deadline_ = seconds_from_now(limits_.idle_seconds); }

}  // namespace brinco::server
