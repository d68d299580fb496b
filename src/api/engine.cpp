// The thread behind the public API. Callers and it share only the mailbox and each stream's queue.
#include "brinco/engine.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "api/runtime.h"
#include "base/fail.h"
#include "engine/text_stream.h"

namespace brinco {

const char* version() { return BRINCO_VERSION; }

struct Stream::State final : Listener {
  void on_token(const Emitted& emitted) override {
    update([&] { chunks.push_back(emitted.chunk()); });
  }
  void on_finish(Result finished) override {
    update([&] { result = std::move(finished), ended = true; });
  }
  void on_error(const std::string& message) override {
    update([&] { error = message, ended = true; });
  }

  template <typename Change>
  void update(const Change& change) {
    {
      const std::lock_guard lock(mutex);
      change();
    }
    changed.notify_all();
    news = true;
  }

  std::function<void()> on_ready;
  bool news = false;  // since the last call of on_ready; the engine's thread alone uses it

  std::atomic<bool> cancelled{false};
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Chunk> chunks;
  Result result;
  std::optional<std::string> error;
  bool ended = false;  // written only by the engine's thread, which may read it unlocked
};

Stream::Stream(std::shared_ptr<State> state) : state_(std::move(state)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream::~Stream() { cancel(); }

Stream& Stream::operator=(Stream&& other) noexcept {
  if (this == &other) return *this;
  cancel();
  state_ = std::move(other.state_);
  return *this;
}

std::optional<Chunk> Stream::next() {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] { return state_->ended || !state_->chunks.empty(); });
  if (state_->chunks.empty()) {
    if (state_->error) throw Error(*state_->error);
    return std::nullopt;
  }
  Chunk chunk = std::move(state_->chunks.front());
  state_->chunks.pop_front();
  return chunk;
}

bool Stream::ready() const {
  const std::lock_guard lock(state_->mutex);
  return state_->ended || !state_->chunks.empty();
}

bool Stream::done() const {
  const std::lock_guard lock(state_->mutex);
  return state_->ended;
}

Result Stream::result() {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] { return state_->ended; });
  if (state_->error) throw Error(*state_->error);
  return state_->result;
}

void Stream::cancel() {
  if (state_) state_->cancelled = true;
}

class Engine::Impl {
 public:
  explicit Impl(const EngineOptions& options)
      : runtime(options), status_(runtime.status()), thread_([this] { serve(); }) {}

  ~Impl() {
    post([this] { stopping_ = true; });
    thread_.join();
  }

  void submit(Job job, const std::shared_ptr<Stream::State>& state) {
    post([this, job = std::move(job), state]() mutable {
      try {
        running_.push_back(state);
        runtime.core().submit(std::move(job), *state);
      } catch (const std::exception& error) {
        state->on_error(error.what());
      }
    });
  }

  // Runs on the engine's thread, between steps.
  void post(std::function<void()> task) {
    {
      const std::lock_guard lock(mutex_);
      mailbox_.push_back(std::move(task));
    }
    mail_.notify_one();
  }

  EngineStatus status() {
    const std::lock_guard lock(mutex_);
    EngineStatus status = status_;
    status.target.waiting += static_cast<int>(mailbox_.size());
    return status;
  }

  Runtime runtime;

 private:
  void publish_status() {
    const EngineStatus status = runtime.status();
    const std::lock_guard lock(mutex_);
    status_ = status;
  }

  void serve() {
    std::vector<std::function<void()>> tasks;
    while (!stopping_) {
      {
        std::unique_lock lock(mutex_);
        mail_.wait(lock, [&] { return !mailbox_.empty() || !running_.empty(); });
        tasks.swap(mailbox_);
      }
      for (const auto& task : tasks) task();
      tasks.clear();
      for (const auto& state : running_) {
        if (state->cancelled || stopping_) runtime.core().cancel(*state);
      }
      publish_status();
      runtime.core().step();
      publish_status();
      for (const auto& state : running_) {
        if (std::exchange(state->news, false) && state->on_ready) state->on_ready();
      }
      std::erase_if(running_, [](const auto& state) { return state->ended; });
    }
  }

  std::mutex mutex_;
  std::condition_variable mail_;
  std::vector<std::function<void()>> mailbox_;
  std::vector<std::shared_ptr<Stream::State>> running_;
  EngineStatus status_;
  bool stopping_ = false;
  std::thread thread_;  // last, so that it starts with all else in place
};

Engine::Engine(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

Engine Engine::load(const EngineOptions& options) { return Engine(std::make_unique<Impl>(options)); }

Stream Engine::submit(const Request& request) { return submit(request, nullptr); }

Stream Engine::submit(const Request& request, std::function<void()> on_ready) {
  auto state = std::make_shared<Stream::State>();
  state->on_ready = std::move(on_ready);
  impl_->submit(impl_->runtime.make_job(request), state);
  return Stream(std::move(state));
}

std::vector<Token> Engine::tokenize(const Prompt& prompt) const { return impl_->runtime.checkpoint().encode(prompt); }

std::string Engine::detokenize(const std::vector<Token>& tokens) const {
  const Vocabulary& vocabulary = impl_->runtime.checkpoint().vocabulary();
  std::string bytes;
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary_size()) {
      throw InvalidArgument("tokens", cat(token, " is outside the model's vocabulary of ", vocabulary_size()));
    }
    if (token < vocabulary.size()) bytes += vocabulary.bytes(token);
  }
  // After an encoder a reply starts a text, whose first word has no space before it.
  if (impl_->runtime.target().description.shape.has_encoder() && bytes.starts_with(' ')) bytes.erase(0, 1);
  return std::string(TextStream({}, 0).push(bytes, true));
}

int Engine::vocabulary_size() const { return impl_->runtime.target().description.shape.vocab; }

bool Engine::has_chat_template() const { return impl_->runtime.checkpoint().has_chat_template(); }

int Engine::context() const { return impl_->runtime.context(); }

void Engine::forget() {
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> finished = done->get_future();
  impl_->post([&core = impl_->runtime.core(), done] {
    core.forget();
    done->set_value();
  });
  finished.wait();
}

Runtime& EngineInternals::runtime(Engine& engine) { return engine.impl_->runtime; }

EngineStatus EngineInternals::status(Engine& engine) { return engine.impl_->status(); }

}  // namespace brinco
