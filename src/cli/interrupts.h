// Turns Ctrl-C into an event that can be waited for, so that it does not end the program.
#pragma once

#include <csignal>
#include <thread>

#include "brinco/engine.h"

namespace brinco::cli {

// Catches SIGINT while it lives. Only one may live at a time.
class Interrupts {
 public:
  Interrupts();
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts();

  // Blocks until standard input can be read, or returns false if Ctrl-C comes first. No Canceller may exist.
  bool wait_for_input() const;

  // While it lives, Ctrl-C cancels the stream, even during its prefill.
  class Canceller {
   public:
    Canceller(const Interrupts& interrupts, Stream& stream);
    ~Canceller();

   private:
    std::thread watcher_;
  };

 private:
  char next_event() const;

  int events_ = -1;
  struct sigaction previous_ {};
};

}  // namespace brinco::cli
