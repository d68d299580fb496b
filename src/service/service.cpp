#include "service/service.h"

#include <condition_variable>
#include <ctime>
#include <set>
#include <utility>

#include "base/clock.h"
#include "base/fail.h"
#include "service/generation.h"
#include "service/request_error.h"

namespace brinco::service {
namespace {

// Longer bodies are parsed on a separate thread, so that they delay only each other.
constexpr std::size_t kLongBody = std::size_t{128} << 10;

// This many calls may be pending beyond max_requests, which leaves room for those that do not generate.
constexpr int kSpareCalls = 64;

enum class Route { kNone, kHealth, kMetrics, kModels, kModel, kChat, kCompletion, kTokenize, kDetokenize };

Route find_route(std::string_view path) {
  constexpr std::pair<std::string_view, Route> kRoutes[] = {
      {"/health", Route::kHealth},         {"/metrics", Route::kMetrics},        {"/models", Route::kModels},
      {"/chat/completions", Route::kChat}, {"/completions", Route::kCompletion}, {"/tokenize", Route::kTokenize},
      {"/detokenize", Route::kDetokenize}};
  if (path.starts_with("/v1/")) path.remove_prefix(3);
  if (path.ends_with('/')) path.remove_suffix(1);
  for (const auto& [name, route] : kRoutes) {
    if (path == name) return route;
  }
  return path.starts_with("/models/") ? Route::kModel : Route::kNone;
}

bool generates(Route route) { return route == Route::kChat || route == Route::kCompletion; }

bool takes_body(Route route) { return generates(route) || route == Route::kTokenize || route == Route::kDetokenize; }

// A call with a body, from handle() until its answer has ended.
class PendingCall {
 public:
  bool cancelled() {
    const std::lock_guard lock(mutex_);
    return cancelled_;
  }

  void cancel() {
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    if (const auto generation = generation_.lock()) generation->cancel();
  }

  void attach(const std::shared_ptr<Generation>& generation) {
    const std::lock_guard lock(mutex_);
    generation_ = generation;
    if (cancelled_) generation->cancel();
  }

 private:
  std::mutex mutex_;
  bool cancelled_ = false;
  std::weak_ptr<Generation> generation_;
};

class CallExchange final : public Exchange {
 public:
  explicit CallExchange(std::shared_ptr<PendingCall> pending) : pending_(std::move(pending)) {}
  CallExchange(const CallExchange&) = delete;
  CallExchange& operator=(const CallExchange&) = delete;
  ~CallExchange() override { pending_->cancel(); }

 private:
  std::shared_ptr<PendingCall> pending_;
};

}  // namespace

class Service::Impl {
 public:
  Impl(Engine& engine, ServiceOptions options)
      : options_(std::move(options)),
        model_(engine),
        metrics_(options_.model_name, options_.draft_name),
        context_{engine, options_, model_, metrics_, writers_, [this](const std::string& line) { log(line); }} {}

  ~Impl() {
    std::unique_lock lock(mutex_);
    for (const auto& pending : pending_calls_) pending->cancel();
    ended_.wait(lock, [&] { return pending_calls_.empty(); });
  }

  std::unique_ptr<Exchange> handle(Call call, std::shared_ptr<Responder> responder) {
    const Route route = find_route(call.path);
    const auto pending = std::make_shared<PendingCall>();
    if (std::optional<Response> response = answer_at_once(route, call, pending)) {
      respond(*responder, std::move(*response));
      return std::make_unique<Exchange>();
    }
    Workers& readers = call.body.size() > kLongBody ? long_readers_ : readers_;
    readers.post([this, route, pending, call = std::move(call), responder = std::move(responder),
                  arrived = SteadyClock().now()] { read(route, call, responder, pending, arrived); });
    return std::make_unique<CallExchange>(pending);
  }

  void drain() { draining_ = true; }
  void count(int status) { metrics_.count_response(status); }

 private:
  // Returns the response if it needs no worker. Otherwise registers the call as pending.
  std::optional<Response> answer_at_once(Route route, const Call& call, const std::shared_ptr<PendingCall>& pending) {
    if (route == Route::kNone) return error_response(404, "there is no route " + in_quotes(call.path), "unknown_url");
    if (const char* method = takes_body(route) ? "POST" : "GET"; call.method != method) {
      Response response = error_response(405, cat("this route takes ", method, ", not ", in_quotes(call.method)));
      response.allow = method;
      return response;
    }
    if (route == Route::kMetrics) {
      return Response{200, "text/plain; version=0.0.4; charset=utf-8", metrics_.text(context_.engine.status())};
    }
    if (route == Route::kModels || route == Route::kModel) {
      return Response{.body = model_body(model_, options_, started_, route == Route::kModels)};
    }
    if (draining_) return error_response(503, "the server is shutting down");
    if (route == Route::kHealth) return Response{.body = R"({"status":"ok"})"};
    const std::lock_guard lock(mutex_);
    if (std::ssize(pending_calls_) - kSpareCalls >= options_.max_requests) {
      return error_response(429, "too many calls are waiting; try again later", "rate_limit_exceeded");
    }
    pending_calls_.insert(pending);
    return std::nullopt;
  }

  void read(Route route, const Call& call, const std::shared_ptr<Responder>& responder,
            const std::shared_ptr<PendingCall>& pending, double arrived) {
    if (pending->cancelled()) {
      if (generates(route)) metrics_.count_reply({.reason = "abort"});
      count(kClientLeft);
      return release(pending);
    }
    Response response;
    try {
      if (generates(route)) {
        ParsedRequest parsed = parse_request(route == Route::kChat, call, model_, options_);
        const auto generation = std::make_shared<Generation>(context_, std::move(parsed), arrived);
        // The callback keeps the generation alive until it ends.
        generation->start(responder, [this, pending, generation] { release(pending); });
        return pending->attach(generation);
      }
      response.body = route == Route::kTokenize ? tokenize_body(read_tokenize(call.body, model_), model_)
                                                : detokenize_body(model_.decode(read_detokenize(call.body, model_)));
    } catch (const RequestError& error) {
      response = error_response(error.status, error.what(), error.code, error.param);
    } catch (const std::exception& error) {
      response = error_response(500, error.what());
    }
    respond(*responder, std::move(response));
    release(pending);
  }

  void respond(Responder& responder, Response response) {
    count(response.status);
    responder.respond(std::move(response));
  }

  void release(const std::shared_ptr<PendingCall>& pending) {
    const std::lock_guard lock(mutex_);
    pending_calls_.erase(pending);
    ended_.notify_all();
  }

  void log(const std::string& line) {
    const std::lock_guard lock(log_mutex_);
    if (options_.log) options_.log(line);
  }

  const ServiceOptions options_;
  const ServedModel model_;
  const std::int64_t started_ = std::time(nullptr);
  Metrics metrics_;
  std::atomic<bool> draining_{false};
  std::mutex log_mutex_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::set<std::shared_ptr<PendingCall>> pending_calls_;
  Workers writers_{2};
  ServiceContext context_;
  Workers readers_{2};
  Workers long_readers_{1};
};

Service::Service(Engine& engine, ServiceOptions options) : impl_(std::make_unique<Impl>(engine, std::move(options))) {}

Service::~Service() = default;

std::unique_ptr<Exchange> Service::handle(Call call, std::shared_ptr<Responder> responder) {
  return impl_->handle(std::move(call), std::move(responder));
}

void Service::drain() { impl_->drain(); }

void Service::count_refusal(int status) { impl_->count(status); }

}  // namespace brinco::service
