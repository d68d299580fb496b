// Loading and closing an engine, and reading its arguments.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "api/runtime.h"
#include "formats/parse_chat.h"
#include "module.h"

namespace brinco::python {
namespace {

// How long an interrupted load is given to end. One that waits for the network is left to end by itself.
constexpr auto kAbandonAfter = std::chrono::seconds(1);

// Never destroyed, since close_all may run late.
std::set<EngineHandle*>& handles() {
  static auto* const all = new std::set<EngineHandle*>;
  return *all;
}

template <typename Value>
void read(const nb::dict& from, const char* key, Value& out) {
  if (from.contains(key)) out = nb::cast<Value>(from[key]);
}

std::string to_string(nb::handle bytes) {
  const auto held = nb::cast<nb::bytes>(bytes);
  return {held.c_str(), held.size()};
}

EngineOptions to_options(const nb::dict& given) {
  EngineOptions options{.model = to_string(given["model"])};
  if (given.contains("draft")) options.draft = to_string(given["draft"]);
  read(given, "quant", options.quant);
  read(given, "draft_quant", options.draft_quant);
  read(given, "kv", options.kv);
  read(given, "device", options.device);
  read(given, "context", options.context);
  read(given, "threads", options.threads);
  read(given, "memory", options.memory);
  read(given, "cache_tokens", options.cache_tokens);
  read(given, "keep_prefixes", options.keep_prefixes);
  return options;
}

// A load on a thread of its own, so that the caller can leave at any time.
struct Load {
  struct Abandoned {};  // no Error, so that nothing takes it for a reason to try again
  struct Download {
    std::string file;
    std::uint64_t done;
    std::uint64_t total;
  };

  void run(EngineOptions options) {
    // Signals are for Python's threads. The engine's inherit this mask.
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, nullptr);

    options.on_loading = [this] { go_on(); };
    options.on_notice = [this](const std::string& line) {
      const std::lock_guard lock(mutex);
      notices.push_back(line);
    };
    options.on_download = [this](const std::string& file, std::uint64_t done, std::uint64_t total) {
      go_on();
      const std::lock_guard lock(mutex);
      if (!downloads.empty() && downloads.back().file == file) downloads.pop_back();
      downloads.push_back({file, done, total});
    };
    try {
      engine = Engine::load(options);
    } catch (...) {
      thrown = std::current_exception();
    }
    const std::lock_guard lock(mutex);
    ended = true;
    changed.notify_all();
  }

  void go_on() const {
    if (abandoned) throw Abandoned();
  }

  bool wait(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex);
    return changed.wait_for(lock, time, [&] { return ended; });
  }

  void report(const nb::callable& on_notice, const nb::callable& on_download) {
    std::unique_lock lock(mutex);
    const std::vector<std::string> lines = std::exchange(notices, {});
    const std::vector<Download> files = std::exchange(downloads, {});
    lock.unlock();
    for (const Download& download : files) on_download(to_str(download.file), download.done, download.total);
    for (const std::string& line : lines) on_notice(to_str(line));
  }

  std::atomic<bool> abandoned{false};
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::string> notices;
  std::vector<Download> downloads;
  bool ended = false;
  std::optional<Engine> engine;  // this and `thrown` are the loading thread's until it has ended
  std::exception_ptr thrown;
};

void load(EngineHandle* handle, const nb::dict& options, const nb::callable& on_notice,
          const nb::callable& on_download) {
  const auto state = std::make_shared<Load>();
  std::thread(&Load::run, state, to_options(options)).detach();
  try {
    for (bool ended = false; !ended;) {
      without_gil([&] { ended = state->wait(std::chrono::milliseconds(kPatienceMs)); });
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      state->report(on_notice, on_download);
    }
  } catch (const nb::python_error&) {
    state->abandoned = true;
    without_gil([&] { state->wait(kAbandonAfter); });
    throw;
  }
  if (state->thrown) std::rethrow_exception(state->thrown);
  new (handle) EngineHandle(std::move(*state->engine));
}

std::vector<Token> tokenize(const EngineHandle& handle, nb::handle given) {
  const Prompt prompt = to_prompt(given);
  std::vector<Token> tokens;
  as_argument([&, engine = handle.get()] { tokens = engine->tokenize(prompt); });
  return tokens;
}

nb::str detokenize(const EngineHandle& handle, const std::vector<Token>& tokens) {
  return to_str(handle.get()->detokenize(tokens));
}

nb::tuple status(const EngineHandle& handle) {
  const CoreStatus now = EngineInternals::status(*handle.get()).target;
  return nb::make_tuple(now.running, now.waiting, now.passes, now.rows);
}

}  // namespace

EngineHandle::EngineHandle(Engine engine) : engine_(std::make_shared<Engine>(std::move(engine))), process_(::getpid()) {
  [[maybe_unused]] static const int registered = Py_AtExit(close_all);
  handles().insert(this);
}

EngineHandle::~EngineHandle() {
  handles().erase(this);
  take();
}

std::shared_ptr<Engine> EngineHandle::get() const {
  require_process(process_);
  if (!engine_) throw Error("the engine is closed");
  return engine_;
}

void EngineHandle::close() {
  std::shared_ptr<Engine> engine = take();
  without_gil([&] { engine.reset(); });
}

void EngineHandle::close_all() {
  for (EngineHandle* handle : handles()) handle->take();
}

std::shared_ptr<Engine> EngineHandle::take() {
  // A forked child must never destroy it, which would wait for the parent's threads.
  if (::getpid() != process_) new std::shared_ptr(std::move(engine_));
  return std::exchange(engine_, nullptr);
}

Request to_request(const nb::dict& options) {
  Request request;
  Sampling& sampling = request.sampling;
  read(options, "temperature", sampling.temperature);
  read(options, "top_k", sampling.top_k);
  read(options, "top_p", sampling.top_p);
  read(options, "min_p", sampling.min_p);
  read(options, "repetition_penalty", sampling.repetition_penalty);
  read(options, "presence_penalty", sampling.presence_penalty);
  read(options, "frequency_penalty", sampling.frequency_penalty);
  read(options, "logit_bias", sampling.logit_bias);
  read(options, "seed", sampling.seed);

  Speculation& speculation = request.speculation;
  read(options, "speculation", speculation.enabled);
  read(options, "drafters", speculation.drafters);
  read(options, "draft_tokens", speculation.draft_tokens);
  read(options, "prediction", speculation.prediction);
  std::string accept;
  read(options, "accept", accept);
  if (accept == "rejection") speculation.accept = Accept::kRejection;

  read(options, "max_tokens", request.max_tokens);
  read(options, "stop", request.stop);
  read(options, "stop_token_ids", request.stop_token_ids);
  read(options, "ignore_eos", request.ignore_eos);
  read(options, "logprobs", request.logprobs);
  read(options, "prompt_logprobs", request.prompt_logprobs);
  read(options, "json_schema", request.json_schema);
  read(options, "json_after", request.json_after);
  read(options, "cache_salt", request.cache_salt);
  return request;
}

Prompt to_prompt(nb::handle prompt) {
  if (nb::isinstance<nb::str>(prompt)) return nb::cast<std::string>(prompt);
  if (!nb::isinstance<nb::bytes>(prompt)) return nb::cast<std::vector<Token>>(prompt);
  Chat chat;
  as_argument([&, json = to_string(prompt)] { chat = parse_chat(json, "messages"); });
  return chat;
}

void bind_engine(nb::module_& module) {
  nb::class_<EngineHandle>(module, "Engine")
      .def("__init__", load)
      .def("close", &EngineHandle::close)
      .def("tokenize", tokenize)
      .def("detokenize", detokenize)
      .def("status", status)
      .def("forget", [](const EngineHandle& handle) { without_gil([engine = handle.get()] { engine->forget(); }); })
      .def("context", [](const EngineHandle& handle) { return handle.get()->context(); })
      .def("vocabulary_size", [](const EngineHandle& handle) { return handle.get()->vocabulary_size(); })
      .def("has_chat_template", [](const EngineHandle& handle) { return handle.get()->has_chat_template(); });
}

}  // namespace brinco::python
