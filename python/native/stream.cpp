// A request's stream, which a thread or an event loop can wait for.
#include <nanobind/stl/vector.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <utility>

#include "module.h"

namespace brinco::python {
namespace {

// A descriptor that an event loop watches. It stays open while any stream may still signal it.
class Notifier {
 public:
  Notifier() : descriptor_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  Notifier(const Notifier&) = delete;
  Notifier& operator=(const Notifier&) = delete;
  ~Notifier() { ::close(descriptor_); }

  int fileno() const { return descriptor_; }
  void notify() const { ::eventfd_write(descriptor_, 1); }
  void clear() const {
    eventfd_t count = 0;
    ::eventfd_read(descriptor_, &count);
  }

 private:
  int descriptor_;
};

struct NotifierHandle {
  std::shared_ptr<Notifier> notifier = std::make_shared<Notifier>();
};

// What a stream shares with the engine's thread. A waiter is woken only for what it waits for, so that Python takes no
// time from the engine while a whole reply is awaited.
class StreamWatcher {
 public:
  void on_ready() {
    const std::lock_guard lock(mutex_);
    if (stream_ == nullptr || !(stream_->done() || wants_chunks_)) return;
    wants_chunks_ = false;
    changed_.notify_all();
    for (const auto& notifier : notifiers_) notifier->notify();
    notifiers_.clear();
  }

  void attach(const Stream* stream) {
    const std::lock_guard lock(mutex_);
    stream_ = stream;
  }

  // Each of these returns whether the wait is over: for the end if `whole`, and otherwise for the next chunk.
  bool wait(bool whole) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, std::chrono::milliseconds(kSignalCheckMs), [&] { return is_ready(whole); });
  }
  bool notify_when_ready(bool whole, const std::shared_ptr<Notifier>& notifier) {
    const std::lock_guard lock(mutex_);
    if (is_ready(whole)) return true;
    if (std::ranges::find(notifiers_, notifier) == notifiers_.end()) notifiers_.push_back(notifier);
    return false;
  }

 private:
  bool is_ready(bool whole) {
    if (whole ? stream_->done() : stream_->ready()) return true;
    wants_chunks_ = wants_chunks_ || !whole;
    return false;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  const Stream* stream_ = nullptr;
  bool wants_chunks_ = false;
  std::vector<std::shared_ptr<Notifier>> notifiers_;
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
  for (const auto& [name, guessed] : {std::pair{"model", by.model},
                                      {"head", by.head},
                                      {"lookup", by.lookup},
                                      {"prediction", by.prediction},
                                      {"schema", by.schema}}) {
    if (guessed) guessers.append(name);
  }
  return nb::make_tuple(chunk.token, to_str(chunk.text), guessers, chunk.round, chunk.seconds,
                        chunk.logprobs ? nb::object(to_tuple(*chunk.logprobs)) : nb::none());
}

nb::tuple to_tuple(const Reply& reply) {
  nb::list calls;
  for (const ToolCall& call : reply.tool_calls) {
    calls.append(nb::make_tuple(to_str(call.name), to_str(call.arguments), to_str(call.id)));
  }
  return nb::make_tuple(to_str(reply.reasoning), to_str(reply.content), calls);
}

nb::tuple to_tuple(const Result& result, const Reply& reply) {
  const Stats& s = result.stats;
  const nb::tuple stats =
      nb::make_tuple(s.rounds, s.drafted, s.accepted, s.cached_tokens, s.draft_read_tokens, s.first_token_seconds,
                     s.decode_seconds, s.draft_seconds, s.verify_seconds, s.queue_seconds, s.saved_seconds,
                     s.guessed_rounds, s.preemptions, s.prediction_accepted, s.prediction_rejected, s.accepted_at);
  const char* const ended = result.finish_reason == FinishReason::kStop ? "stop" : "length";
  return nb::make_tuple(to_str(result.text), result.prompt_tokens, result.tokens,
                        result.finish_reason == FinishReason::kCancelled ? "cancelled" : ended, result.seed,
                        to_list(result.logprobs), to_list(result.prompt_logprobs), to_str(result.fallback),
                        to_str(result.held_back), stats, to_tuple(reply));
}

class StreamHandle {
 public:
  StreamHandle(const EngineHandle& handle, nb::handle prompt, nb::handle options) {
    Request request = to_request(options);
    request.prompt = to_prompt(prompt);
    as_argument([&, engine = handle.get()] {
      PreparedRequest prepared = engine->prepare(request);
      reader_ = std::move(prepared.reader);
      stream_ = engine->submit(prepared.request, [watcher = watcher_] { watcher->on_ready(); });
    });
    watcher_->attach(&*stream_);
  }
  StreamHandle(const StreamHandle&) = delete;
  StreamHandle& operator=(const StreamHandle&) = delete;
  ~StreamHandle() {
    if (::getpid() == process_) watcher_->attach(nullptr);  // In a fork, the lock may be held for ever.
  }

  // The next Parsed as a pair, or None after the last. The GIL is held from the check of ready() until the chunk is
  // taken, so threads that share a stream never block in Stream::next().
  nb::object next() {
    require_process(process_);
    while (!stream_->ready()) wait_until([&] { return watcher_->wait(false); });
    if (unread_.empty() && !parsed_all_) parse_next();
    if (unread_.empty()) return nb::none();
    const Parsed parsed = std::move(unread_.front());
    unread_.pop_front();
    return nb::make_tuple(parsed.chunk ? nb::object(to_tuple(*parsed.chunk)) : nb::none(), to_tuple(parsed.added));
  }

  nb::tuple result() {
    require_process(process_);
    if (!stream_->done()) wait_until([&] { return watcher_->wait(true); });
    const Result result = stream_->result();
    while (!parsed_all_) parse_next();
    return to_tuple(result, whole_);
  }

  bool poll(bool whole, const NotifierHandle& notifier) {
    require_process(process_);
    return watcher_->notify_when_ready(whole, notifier.notifier);
  }

  void cancel() { stream_->cancel(); }

 private:
  // A chunk and what it adds to the reply. The last has no chunk, only what was held back.
  struct Parsed {
    std::optional<Chunk> chunk;
    Reply added;
  };

  // The stream must be ready.
  void parse_next() {
    std::optional<Chunk> chunk = stream_->next();
    Reply added = chunk ? reader_->read(*chunk) : reader_->finish();
    parsed_all_ = !chunk;
    whole_.append(added);
    unread_.push_back({std::move(chunk), std::move(added)});
  }

  pid_t process_ = ::getpid();
  std::shared_ptr<StreamWatcher> watcher_ = std::make_shared<StreamWatcher>();
  std::optional<Stream> stream_;
  std::optional<ReplyReader> reader_;
  std::deque<Parsed> unread_;  // parsed, and not yet given to Python
  Reply whole_;
  bool parsed_all_ = false;
};

}  // namespace

void bind_stream(nb::module_& module) {
  nb::class_<NotifierHandle>(module, "Notifier")
      .def(nb::init<>())
      .def("fileno", [](const NotifierHandle& handle) { return handle.notifier->fileno(); })
      .def("clear", [](const NotifierHandle& handle) { handle.notifier->clear(); });
  nb::class_<StreamHandle>(module, "Stream")
      .def(nb::init<const EngineHandle&, nb::handle, nb::handle>())
      .def("next", &StreamHandle::next)
      .def("result", &StreamHandle::result)
      .def("poll", &StreamHandle::poll)
      .def("cancel", &StreamHandle::cancel);
}

}  // namespace brinco::python
