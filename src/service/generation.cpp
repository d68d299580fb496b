#include "service/generation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/clock.h"
#include "base/fail.h"
#include "service/refusal.h"

namespace brinco::service {
namespace {

void add_stats(Stats& total, const Stats& more) {
  total.rounds += more.rounds;
  total.drafted += more.drafted;
  total.accepted += more.accepted;
  total.prediction_accepted += more.prediction_accepted;
  total.prediction_rejected += more.prediction_rejected;
  if (more.first_token_seconds >= total.first_token_seconds) {
    total.first_token_seconds = more.first_token_seconds;
    total.queue_seconds = more.queue_seconds;
  }
  if (more.decode_seconds >= total.decode_seconds) {
    total.decode_seconds = more.decode_seconds;
    total.saved_seconds = more.saved_seconds;
  }
}

const char* metric_reason(FinishReason reason) {
  if (reason == FinishReason::kCancelled) return "abort";
  return reason == FinishReason::kStop ? "stop" : "length";
}

// A schema that the model cannot write is the call's fault, and clients would retry a 500 in vain.
Response failure_response(std::string_view message, const Order& order) {
  constexpr std::string_view kSchemaFault = "json_schema: ";
  if (!message.starts_with(kSchemaFault)) return error_response(500, message);
  const std::string& param = order.spellings.at("json_schema");
  return error_response(400, cat(param, ": ", message.substr(kSchemaFault.size())), "", param);
}

}  // namespace

struct Generation::Lane {
  Lane(const Order& order, const ServedModel& model, int index) : choice(order, model, index) {}

  // The stream is read only from on_ready. So its end is seen after the engine's status shows it.
  std::mutex mutex;
  std::optional<Stream> stream;
  std::vector<Chunk> chunks;
  bool ended = false;

  // These are the writer's.
  Choice choice;
  double submitted = 0;
  double latest = 0;  // Chunk::seconds
  bool opened = false;
  bool closed = false;
};

Generation::Generation(Shop& shop, Order order, double came)
    : shop_(shop), order_(std::move(order)), wire_(order_, shop.model, shop.options.model_name), came_(came) {
  for (int index = 0; index < order_.choices(); ++index) {
    lanes_.push_back(std::make_unique<Lane>(order_, shop.model, index));
  }
  int open = shop.open_choices;
  do {
    if (open + order_.choices() > shop.options.max_requests) {
      throw Refusal(cat("the server has ", open, " replies running or waiting, and takes ", shop.options.max_requests,
                        "; try again later"),
                    "", "rate_limit_exceeded", 429);
    }
  } while (!shop.open_choices.compare_exchange_weak(open, open + order_.choices()));
  open_ = order_.choices();
}

Generation::~Generation() = default;

void Generation::start(std::shared_ptr<Responder> responder, std::function<void()> on_end) {
  try {
    for (int index = 0; index < order_.choices(); ++index) submit(index);
  } catch (...) {
    stop_lanes();
    shop_.open_choices -= open_;
    throw;
  }
  responder_ = std::move(responder);
  on_end_ = std::move(on_end);
  shop_.writers.post([self = shared_from_this()] { self->write(); });
}

void Generation::submit(int index) {
  Lane& lane = *lanes_[index];
  const auto on_ready = [weak = weak_from_this(), &lane] {
    if (const auto self = weak.lock()) self->collect(lane);
  };
  try {
    const std::lock_guard lock(lane.mutex);
    lane.submitted = SteadyClock().now();
    lane.stream = shop_.engine.submit(order_.request_for(index), on_ready);
  } catch (const InvalidArgument& error) {
    const auto spelled = order_.spellings.find(error.field());
    refuse(spelled == order_.spellings.end() ? error.field() : spelled->second, error.reason());
  }
}

void Generation::collect(Lane& lane) {
  {
    const std::lock_guard lock(lane.mutex);
    try {
      while (!lane.ended && lane.stream && lane.stream->ready()) {
        std::optional<Chunk> chunk = lane.stream->next();
        lane.ended = !chunk;
        if (chunk) lane.chunks.push_back(std::move(*chunk));
      }
    } catch (const Error&) {
      lane.ended = true;  // result() throws it again.
    }
  }
  wake();
}

void Generation::wake() {
  const std::lock_guard lock(mutex_);
  news_ = true;
  if (!std::exchange(writing_, true)) shop_.writers.post([self = shared_from_this()] { self->write(); });
}

void Generation::cancel() {
  cancelled_ = true;
  stop_lanes();
}

void Generation::stop_lanes() {
  for (const auto& lane : lanes_) {
    if (lane->stream) lane->stream->cancel();
  }
}

void Generation::write() {
  {
    const std::lock_guard lock(mutex_);
    news_ = false;
  }
  for (int index = 0; index < order_.choices(); ++index) advance(index);
  if (open_ == 0) return conclude();
  if (!events_.empty() && !cancelled_) {
    if (!std::exchange(sent_, true)) shop_.metrics.count_response(200);
    responder_->send(std::exchange(events_, ""));
  }
  // To the back of the queue, so that a fast stream cannot keep a writer.
  const std::lock_guard lock(mutex_);
  writing_ = news_;
  if (news_) shop_.writers.post([self = shared_from_this()] { self->write(); });
}

void Generation::advance(int index) {
  Lane& lane = *lanes_[index];
  std::unique_lock lock(lane.mutex);
  // A prompt's logprobs come only with the result, and go before the reply.
  if (lane.closed || !lane.stream || (!lane.ended && (lane.chunks.empty() || order_.request.prompt_logprobs))) return;
  std::vector<Chunk> chunks = std::exchange(lane.chunks, {});
  const bool ended = lane.ended;
  lock.unlock();

  Result result;
  const char* reason = "error";
  try {
    if (!std::exchange(lane.opened, true)) {
      // The engine's failure before any token is answered with a status of its own.
      if (chunks.empty() || order_.request.prompt_logprobs) result = lane.stream->result();
      if (order_.stream && order_.chat && !error_) events_ += wire_.role_event(index);
      lane.choice.echo(result.prompt_logprobs);
      flush(index, false);
    }
    for (Chunk& chunk : chunks) {
      if (lane.choice.ended()) break;
      const bool first = lane.choice.tokens() == 0;
      shop_.metrics.count_token(first, chunk.seconds + (first ? lane.submitted - came_ : -lane.latest));
      lane.latest = chunk.seconds;
      lane.choice.add(std::move(chunk));
      flush(index, false);
    }
    if (lane.choice.ended()) lane.stream->cancel();
    if (ended) {
      result = lane.stream->result();
      lane.choice.finish(result);
      reason = metric_reason(result.finish_reason);
    }
  } catch (const std::exception& error) {
    if (!error_) error_ = error.what();
    stop_lanes();
  }
  if (ended) close(index, result, reason);
}

void Generation::close(int index, const Result& result, const char* reason) {
  Lane& lane = *lanes_[index];
  const auto prompt_tokens = static_cast<int>(order_.prompts[index / order_.n].tokens.size());
  --shop_.open_choices;
  shop_.metrics.count_reply({reason, prompt_tokens, lane.choice.tokens(), SteadyClock().now() - came_, result.stats});
  lane.closed = true;
  --open_;
  last_reason_ = reason;
  if (index % order_.n == 0) {
    totals_.prompt_tokens += prompt_tokens;
    totals_.stats.cached_tokens += result.stats.cached_tokens;
    totals_.stats.draft_read_tokens += result.stats.draft_read_tokens;
  }
  totals_.tokens += lane.choice.tokens();
  totals_.reasoning_tokens += lane.choice.reasoning_tokens();
  add_stats(totals_.stats, result.stats);
  if (totals_.fallback.empty()) totals_.fallback = result.fallback.empty() ? result.held_back : result.fallback;
  flush(index, open_ == 0);
}

void Generation::flush(int index, bool last) {
  if (!order_.stream || error_ || cancelled_) return;
  Delta delta = lanes_[index]->choice.take();
  // As OpenAI sends it, the finish reason has an event of its own.
  const Delta end{.finish_reason = std::exchange(delta.finish_reason, nullptr)};
  if (!delta.empty()) events_ += wire_.event(index, delta, nullptr);
  if (!end.empty()) events_ += wire_.event(index, end, last ? &totals_ : nullptr);
}

void Generation::conclude() {
  const bool cancelled = cancelled_;
  const bool streams = order_.stream && (sent_ || !events_.empty());
  Response response;
  try {
    if (error_) fail(*error_);
    if (order_.stream) {
      events_ += wire_.closing_events(totals_);
    } else if (!cancelled) {
      std::vector<Delta> choices;
      choices.reserve(lanes_.size());
      for (const auto& lane : lanes_) choices.push_back(lane->choice.take());
      response.body = wire_.whole(choices, totals_);
    }
  } catch (const std::exception& error) {
    response = failure_response(error.what(), order_);
    events_ += error_events(response);
  }
  const int status = cancelled ? kClientLeft : response.status;
  if (!sent_) shop_.metrics.count_response(streams && !cancelled ? 200 : status);
  const Stats& stats = totals_.stats;
  shop_.log(cat(wire_.id(), ": ", status, ", ", totals_.prompt_tokens, " prompt tokens (", stats.cached_tokens,
                " cached), ", totals_.tokens, " generated, ", stats.accepted, " of ", stats.drafted,
                " guesses accepted, ", std::lround((SteadyClock().now() - came_) * 1e3), " ms, ",
                error_ ? "error: " + *error_ : last_reason_));

  if (!cancelled && streams) {
    responder_->send(std::move(events_));
    responder_->finish();
  } else if (!cancelled) {
    responder_->respond(std::move(response));
  }
  responder_.reset();
  std::exchange(on_end_, nullptr)();
}

}  // namespace brinco::service
