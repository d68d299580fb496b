#include "service/generation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/clock.h"
#include "base/fail.h"
#include "service/request_error.h"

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

// A schema that the model cannot meet gets a 400, since clients would retry a 500 in vain.
Response failure_response(std::string_view message, const ParsedRequest& parsed) {
  constexpr std::string_view kSchemaFault = "json_schema: ";
  if (!message.starts_with(kSchemaFault)) return error_response(500, message);
  const std::string param = parsed.spelling("json_schema");
  return error_response(400, cat(param, ": ", message.substr(kSchemaFault.size())), "", param);
}

}  // namespace

struct Generation::ChoiceStream {
  ChoiceStream(const ParsedRequest& parsed, const ServedModel& model, int index) : choice(parsed, model, index) {}

  // The stream is read only from on_ready, so a client never sees a reply end before the metrics show it.
  std::mutex mutex;
  std::optional<Stream> stream;
  std::vector<Chunk> chunks;
  bool ended = false;

  // Only the current writer uses these.
  Choice choice;
  double submitted = 0;
  double last_token_seconds = 0;  // as in Chunk::seconds
  bool opened = false;
  bool closed = false;
};

Generation::Generation(ServiceContext& context, ParsedRequest parsed, double arrived)
    : context_(context),
      parsed_(std::move(parsed)),
      writer_(parsed_, context.model, context.options.model_name),
      arrived_(arrived) {
  for (int index = 0; index < parsed_.choices(); ++index) {
    streams_.push_back(std::make_unique<ChoiceStream>(parsed_, context.model, index));
  }
  int open = context.open_choices;
  do {
    if (open + parsed_.choices() > context.options.max_requests) {
      throw RequestError(cat("the server has ", open, " replies running or waiting, and takes ",
                             context.options.max_requests, "; try again later"),
                         "", "rate_limit_exceeded", 429);
    }
  } while (!context.open_choices.compare_exchange_weak(open, open + parsed_.choices()));
  open_ = parsed_.choices();
}

Generation::~Generation() = default;

void Generation::start(std::shared_ptr<Responder> responder, std::function<void()> on_end) {
  try {
    for (int index = 0; index < parsed_.choices(); ++index) submit(index);
  } catch (...) {
    cancel_streams();
    context_.open_choices -= open_;
    throw;
  }
  responder_ = std::move(responder);
  on_end_ = std::move(on_end);
  context_.writers.post([self = shared_from_this()] { self->write(); });
}

void Generation::submit(int index) {
  ChoiceStream& entry = *streams_[index];
  const auto on_ready = [weak = weak_from_this(), &entry] {
    if (const auto self = weak.lock()) self->collect(entry);
  };
  try {
    const std::lock_guard lock(entry.mutex);
    entry.submitted = SteadyClock().now();
    entry.stream = context_.engine.submit(parsed_.request_for(index), on_ready);
  } catch (const InvalidArgument& error) {
    refuse(parsed_.spelling(error.field()), error.reason());
  }
}

void Generation::collect(ChoiceStream& entry) {
  {
    const std::lock_guard lock(entry.mutex);
    try {
      while (!entry.ended && entry.stream && entry.stream->ready()) {
        std::optional<Chunk> chunk = entry.stream->next();
        entry.ended = !chunk;
        if (chunk) entry.chunks.push_back(std::move(*chunk));
      }
    } catch (const Error&) {
      entry.ended = true;  // result() throws it again.
    }
  }
  schedule_write();
}

void Generation::schedule_write() {
  const std::lock_guard lock(mutex_);
  updated_ = true;
  if (!std::exchange(writing_, true)) context_.writers.post([self = shared_from_this()] { self->write(); });
}

void Generation::cancel() {
  cancelled_ = true;
  cancel_streams();
}

void Generation::cancel_streams() {
  for (const auto& entry : streams_) {
    if (entry->stream) entry->stream->cancel();
  }
}

void Generation::write() {
  {
    const std::lock_guard lock(mutex_);
    updated_ = false;
  }
  for (int index = 0; index < parsed_.choices(); ++index) process_chunks(index);
  if (open_ == 0) return finish_response();
  if (!events_.empty() && !cancelled_) {
    if (!std::exchange(sent_, true)) context_.metrics.count_response(200);
    responder_->send(std::exchange(events_, ""));
  }
  // Queue again instead of looping, so that a fast stream cannot monopolise a writer.
  const std::lock_guard lock(mutex_);
  writing_ = updated_;
  if (updated_) context_.writers.post([self = shared_from_this()] { self->write(); });
}

void Generation::process_chunks(int index) {
  ChoiceStream& entry = *streams_[index];
  std::unique_lock lock(entry.mutex);
  // A prompt's logprobs come only with the result, and go before the reply.
  if (entry.closed || !entry.stream || (!entry.ended && (entry.chunks.empty() || parsed_.request.prompt_logprobs)))
    return;
  std::vector<Chunk> chunks = std::exchange(entry.chunks, {});
  const bool ended = entry.ended;
  lock.unlock();

  Result result;
  const char* reason = "error";
  try {
    if (!std::exchange(entry.opened, true)) {
      // result() throws if the engine failed before the first token, so that the client gets an error status.
      if (chunks.empty() || parsed_.request.prompt_logprobs) result = entry.stream->result();
      if (parsed_.stream && parsed_.chat && !error_) events_ += writer_.role_event(index);
      entry.choice.echo(result.prompt_logprobs);
      queue_events(index, false);
    }
    for (Chunk& chunk : chunks) {
      if (entry.choice.ended()) break;
      const bool first = entry.choice.tokens() == 0;
      context_.metrics.count_token(first,
                                   chunk.seconds + (first ? entry.submitted - arrived_ : -entry.last_token_seconds));
      entry.last_token_seconds = chunk.seconds;
      entry.choice.add(std::move(chunk));
      queue_events(index, false);
    }
    if (entry.choice.ended()) entry.stream->cancel();
    if (ended) {
      result = entry.stream->result();
      entry.choice.finish(result);
      reason = metric_reason(result.finish_reason);
    }
  } catch (const std::exception& error) {
    if (!error_) error_ = error.what();
    cancel_streams();
  }
  if (ended) close(index, result, reason);
}

void Generation::close(int index, const Result& result, const char* reason) {
  ChoiceStream& entry = *streams_[index];
  const auto prompt_tokens = static_cast<int>(parsed_.prompts[index / parsed_.n].tokens.size());
  --context_.open_choices;
  context_.metrics.count_reply(
      {reason, prompt_tokens, entry.choice.tokens(), SteadyClock().now() - arrived_, result.stats});
  entry.closed = true;
  --open_;
  last_reason_ = reason;
  if (index % parsed_.n == 0) {
    totals_.prompt_tokens += prompt_tokens;
    totals_.stats.cached_tokens += result.stats.cached_tokens;
    totals_.stats.draft_read_tokens += result.stats.draft_read_tokens;
  }
  totals_.tokens += entry.choice.tokens();
  totals_.reasoning_tokens += entry.choice.reasoning_tokens();
  add_stats(totals_.stats, result.stats);
  if (totals_.fallback.empty()) totals_.fallback = result.fallback.empty() ? result.held_back : result.fallback;
  queue_events(index, open_ == 0);
}

void Generation::queue_events(int index, bool last) {
  if (!parsed_.stream || error_ || cancelled_) return;
  Delta delta = streams_[index]->choice.take();
  // As OpenAI sends it, the finish reason has an event of its own.
  const Delta end{.finish_reason = std::exchange(delta.finish_reason, nullptr)};
  if (!delta.empty()) events_ += writer_.event(index, delta, nullptr);
  if (!end.empty()) events_ += writer_.event(index, end, last ? &totals_ : nullptr);
}

void Generation::finish_response() {
  const bool cancelled = cancelled_;
  const bool streams = parsed_.stream && (sent_ || !events_.empty());
  Response response;
  try {
    if (error_) fail(*error_);
    if (parsed_.stream) {
      events_ += writer_.closing_events(totals_);
    } else if (!cancelled) {
      std::vector<Delta> choices;
      choices.reserve(streams_.size());
      for (const auto& entry : streams_) choices.push_back(entry->choice.take());
      response.body = writer_.whole(choices, totals_);
    }
  } catch (const std::exception& error) {
    response = failure_response(error.what(), parsed_);
    events_ += error_events(response);
  }
  const int status = cancelled ? kClientLeft : response.status;
  if (!sent_) context_.metrics.count_response(streams && !cancelled ? 200 : status);
  const Stats& stats = totals_.stats;
  context_.log(cat(writer_.id(), ": ", status, ", ", totals_.prompt_tokens, " prompt tokens (", stats.cached_tokens,
                   " cached), ", totals_.tokens, " generated, ", stats.accepted, " of ", stats.drafted,
                   " guesses accepted, ", std::lround((SteadyClock().now() - arrived_) * 1e3), " ms, ",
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
