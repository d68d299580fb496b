#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "service/choice.h"
#include "service/metrics.h"
#include "service/workers.h"

namespace brinco::service {

// The status that the metrics and the log give a call whose client has left, as nginx does.
inline constexpr int kClientLeft = 499;

// The parts of the service that all generations share. It outlives them.
struct ServiceContext {
  Engine& engine;
  const ServiceOptions& options;
  const ServedModel& model;
  Metrics& metrics;
  Workers& writers;
  std::function<void(const std::string& line)> log;
  std::atomic<int> open_choices{0};
};

// Runs one request and writes its response. The engine's thread only collects chunks. The writer threads turn them into
// the response, and at most one of them works on a generation at a time.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // `arrived` is the call's arrival time on SteadyClock. Throws RequestError if max_requests would be exceeded.
  Generation(ServiceContext& context, ParsedRequest parsed, double arrived);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation();

  // Throws RequestError if the engine refuses the request, and then nothing more happens. Otherwise it calls on_end()
  // after its last use of the engine and the responder, and must be kept alive until then.
  void start(std::shared_ptr<Responder> responder, std::function<void()> on_end);

  // Any thread may call it, once start() has returned.
  void cancel();

 private:
  struct ChoiceStream;

  void submit(int index);
  void collect(ChoiceStream& entry);
  void schedule_write();
  void write();
  void process_chunks(int index);
  void close(int index, const Result& result, const char* reason);
  void queue_events(int index, bool last);
  void cancel_streams();
  void finish_response();

  ServiceContext& context_;
  const ParsedRequest parsed_;
  const ResponseWriter writer_;
  const double arrived_;
  std::vector<std::unique_ptr<ChoiceStream>> streams_;  // one for each choice
  std::atomic<bool> cancelled_{false};

  std::mutex mutex_;
  bool writing_ = true;   // a write is queued or running; also true before the start and after the end
  bool updated_ = false;  // chunks have come since the current write began

  // Only the current writer uses these.
  std::shared_ptr<Responder> responder_;
  std::function<void()> on_end_;
  int open_ = 0;  // choices that have not ended
  Totals totals_;
  std::string events_;
  bool sent_ = false;
  std::optional<std::string> error_;
  std::string last_reason_;
};

}  // namespace brinco::service
