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

// What all generations share. It outlives them.
struct Shop {
  Engine& engine;
  const ServiceOptions& options;
  const ServedModel& model;
  Metrics& metrics;
  Workers& writers;
  std::function<void(const std::string& line)> log;
  std::atomic<int> open_choices{0};
};

// One order at work. The engine's thread only collects its chunks, and writers make the answer of them, one at a time.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // `came` is when the call did, on SteadyClock. Throws Refusal if the shop has no room for the order's choices.
  Generation(Shop& shop, Order order, double came);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation();

  // Throws Refusal if the engine does not take the order, and then nothing more happens. Otherwise on_end() is called
  // once the engine and the responder have had their last word; its owner must keep this until then.
  void start(std::shared_ptr<Responder> responder, std::function<void()> on_end);

  // Any thread may call it, once start() has returned.
  void cancel();

 private:
  struct Lane;

  void submit(int index);
  void collect(Lane& lane);
  void wake();
  void write();
  void advance(int index);
  void close(int index, const Result& result, const char* reason);
  void flush(int index, bool last);
  void stop_lanes();
  void conclude();

  Shop& shop_;
  const Order order_;
  const Wire wire_;
  const double came_;
  std::vector<std::unique_ptr<Lane>> lanes_;  // one for each choice
  std::atomic<bool> cancelled_{false};

  std::mutex mutex_;
  bool writing_ = true;  // a writer has it, or none may have it: before the start and after the end
  bool news_ = false;    // for the writer to read before it lets go

  // These are the writer's.
  std::shared_ptr<Responder> responder_;
  std::function<void()> on_end_;
  int open_ = 0;  // lanes
  Totals totals_;
  std::string events_;
  bool sent_ = false;
  std::optional<std::string> error_;
  std::string last_reason_;
};

}  // namespace brinco::service
