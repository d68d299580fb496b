// A Responder for a host with its own thread or event loop. It buffers the response until the host takes it.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "service/service.h"

namespace brinco::service {

class Mailbox final : public Responder {
 public:
  struct Mail {
    std::optional<Response> response;
    bool streaming = false;  // send() was called, possibly with no events
    std::string events;
    bool finished = false;
  };

  // `wake` is called from any thread when there is something to take, at most once between two calls of take().
  explicit Mailbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  void respond(Response response) override {
    deliver([&] { mail_.response = std::move(response); });
  }
  void send(std::string events) override {
    deliver([&] {
      mail_.streaming = true;
      mail_.events += events;
    });
  }
  void finish() override {
    deliver([&] { mail_.finished = true; });
  }

  Mail take() {
    const std::lock_guard lock(mutex_);
    woken_ = false;
    return std::exchange(mail_, {});
  }

  void close() {
    const std::lock_guard lock(mutex_);
    wake_ = nullptr;
    mail_ = {};
  }

 private:
  // Wakes under the lock, so that nothing reaches the host once close() has returned.
  template <typename Change>
  void deliver(const Change& change) {
    const std::lock_guard lock(mutex_);
    if (!wake_) return;
    change();
    if (!std::exchange(woken_, true)) wake_();
  }

  std::mutex mutex_;
  std::function<void()> wake_;
  Mail mail_;
  bool woken_ = false;
};

}  // namespace brinco::service
