// A request's stream, which a thread or an event loop can wait for.
#include <nanobind/stl/vector.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <utility>

#include "api/runtime.h"
#include "api/thinking.h"
#include "module.h"

namespace brinco::python {
namespace {

// A descriptor that an event loop watches. It stays open while any stream may still ring it.
class Bell {
 public:
  Bell() : descriptor_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;
  ~Bell() { ::close(descriptor_); }

  int fileno() const { return descriptor_; }
  void ring() const { ::eventfd_write(descriptor_, 1); }
  void clear() const {
    eventfd_t rings = 0;
    ::eventfd_read(descriptor_, &rings);
  }

 private:
  int descriptor_;
};

struct BellHandle {
  std::shared_ptr<Bell> bell = std::make_shared<Bell>();
};

// What a stream shares with the engine's thread. A waiter is woken only for what it waits for, so that Python takes no
// time from the engine while a whole reply is awaited.
class Watch {
 public:
  void on_ready() {
    const std::lock_guard lock(mutex_);
    if (stream_ == nullptr || !(stream_->done() || wants_chunks_)) return;
    wants_chunks_ = false;
    changed_.notify_all();
    for (const auto& bell : bells_) bell->ring();
    bells_.clear();
  }

  void attach(const Stream* stream) {
    const std::lock_guard lock(mutex_);
    stream_ = stream;
  }

  // Each of these returns whether the wait is over: for the end if `whole`, and otherwise for the next chunk.
  bool wait(bool whole) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, std::chrono::milliseconds(kPatienceMs), [&] { return over(whole); });
  }
  bool ring_when_over(bool whole, const std::shared_ptr<Bell>& bell) {
    const std::lock_guard lock(mutex_);
    if (over(whole)) return true;
    if (std::ranges::find(bells_, bell) == bells_.end()) bells_.push_back(bell);
    return false;
  }

 private:
  bool over(bool whole) {
    if (whole ? stream_->done() : stream_->ready()) return true;
    wants_chunks_ = wants_chunks_ || !whole;
    return false;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  const Stream* stream_ = nullptr;
  bool wants_chunks_ = false;
  std::vector<std::shared_ptr<Bell>> bells_;
};

// The tuples below are the fields of brinco._results' classes, in order.
nb::tuple to_tuple(const Logprobs& position) {
  nb::list top;
  for (const TokenLogprob& other : position.top) top.append(nb::make_tuple(other.token, other.logprob));
  return nb::make_tuple(position.chosen.token, position.chosen.logprob, top);
}

nb::list to_list(const std::vector<Logprobs>& positions) {
  nb::list list;
  for (const Logprobs& position : positions) list.append(to_tuple(position));
  return list;
}

nb::tuple to_tuple(const Chunk& chunk) {
  const GuessedBy& by = chunk.guessed_by;
  nb::list guessers;
  for (const auto& [name, guessed] :
       {std::pair{"model", by.model}, {"lookup", by.lookup}, {"prediction", by.prediction}, {"schema", by.schema}}) {
    if (guessed) guessers.append(name);
  }
  return nb::make_tuple(chunk.token, to_str(chunk.text), guessers, chunk.round, chunk.seconds,
                        chunk.logprobs ? nb::object(to_tuple(*chunk.logprobs)) : nb::none());
}

nb::tuple to_tuple(const Result& result) {
  const Stats& s = result.stats;
  const nb::tuple stats =
      nb::make_tuple(s.rounds, s.drafted, s.accepted, s.cached_tokens, s.draft_read_tokens, s.first_token_seconds,
                     s.decode_seconds, s.draft_seconds, s.verify_seconds, s.queue_seconds, s.saved_seconds,
                     s.guessed_rounds, s.preemptions, s.prediction_accepted, s.prediction_rejected, s.accepted_at);
  const char* const ended = result.finish_reason == FinishReason::kStop ? "stop" : "length";
  return nb::make_tuple(to_str(result.text), result.prompt_tokens, result.tokens,
                        result.finish_reason == FinishReason::kCancelled ? "cancelled" : ended, result.seed,
                        to_list(result.logprobs), to_list(result.prompt_logprobs), to_str(result.fallback),
                        to_str(result.held_back), stats);
}

class StreamHandle {
 public:
  StreamHandle(const EngineHandle& handle, nb::handle prompt, const nb::dict& options) {
    Request request = to_request(options);
    request.prompt = to_prompt(prompt);
    as_argument([&, engine = handle.get()] {
      leave_room_to_think(request, EngineInternals::runtime(*engine).checkpoint());
      stream_ = engine->submit(request, [watch = watch_] { watch->on_ready(); });
    });
    watch_->attach(&*stream_);
  }
  StreamHandle(const StreamHandle&) = delete;
  StreamHandle& operator=(const StreamHandle&) = delete;
  ~StreamHandle() {
    if (::getpid() == process_) watch_->attach(nullptr);  // In a fork, the lock may be held for ever.
  }

  // The GIL is held from the last check to the taking, so that threads that share a stream never block in it.
  nb::object next() {
    require_process(process_);
    while (!stream_->ready()) wait_until([&] { return watch_->wait(false); });
    const std::optional<Chunk> chunk = stream_->next();
    return chunk ? nb::object(to_tuple(*chunk)) : nb::none();
  }

  nb::tuple result() {
    require_process(process_);
    if (!stream_->done()) wait_until([&] { return watch_->wait(true); });
    return to_tuple(stream_->result());
  }

  bool poll(bool whole, const BellHandle& bell) {
    require_process(process_);
    return watch_->ring_when_over(whole, bell.bell);
  }

  void cancel() { stream_->cancel(); }

 private:
  pid_t process_ = ::getpid();
  std::shared_ptr<Watch> watch_ = std::make_shared<Watch>();
  std::optional<Stream> stream_;
};

}  // namespace

void bind_stream(nb::module_& module) {
  nb::class_<BellHandle>(module, "Bell")
      .def(nb::init<>())
      .def("fileno", [](const BellHandle& handle) { return handle.bell->fileno(); })
      .def("clear", [](const BellHandle& handle) { handle.bell->clear(); });
  nb::class_<StreamHandle>(module, "Stream")
      .def(nb::init<const EngineHandle&, nb::handle, const nb::dict&>())
      .def("next", &StreamHandle::next)
      .def("result", &StreamHandle::result)
      .def("poll", &StreamHandle::poll)
      .def("cancel", &StreamHandle::cancel);
}

}  // namespace brinco::python
