#include "cli/interrupts.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/fail.h"

namespace brinco::cli {
namespace {

// A signal handler may do little more than write to a pipe, so each event is a byte in a pipe.
constexpr char kInterrupt = 'i';
constexpr char kReplyEnded = 'e';
std::atomic<int> event_writer = -1;

void post(char event) {
  const int saved = errno;
  while (::write(event_writer, &event, 1) < 0 && errno == EINTR) {
  }
  errno = saved;
}

}  // namespace

Interrupts::Interrupts() {
  int ends[2];
  if (::pipe(ends) != 0) fail("cannot watch for Ctrl-C: ", std::generic_category().message(errno));
  events_ = ends[0];
  event_writer = ends[1];
  struct sigaction action {};
  action.sa_handler = [](int) { post(kInterrupt); };
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGINT, &action, &previous_);
}

Interrupts::~Interrupts() {
  ::sigaction(SIGINT, &previous_, nullptr);
  ::close(event_writer.exchange(-1));
  ::close(events_);
}

char Interrupts::next_event() const {
  char event = kReplyEnded;
  while (::read(events_, &event, 1) < 0 && errno == EINTR) {
  }
  return event;
}

bool Interrupts::wait_for_input() const {
  pollfd wanted[] = {{events_, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
  while (::poll(wanted, 2, -1) < 0 && errno == EINTR) {
  }
  return wanted[0].revents == 0 || next_event() != kInterrupt;
}

Interrupts::Canceller::Canceller(const Interrupts& interrupts, Stream& stream)
    : watcher_([&interrupts, &stream] {
        while (interrupts.next_event() == kInterrupt) stream.cancel();
      }) {}

Interrupts::Canceller::~Canceller() {
  post(kReplyEnded);
  watcher_.join();
}

}  // namespace brinco::cli
