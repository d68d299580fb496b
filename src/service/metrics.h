#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "brinco/engine.h"
#include "service/memory_budget.h"

namespace brinco::service {

// The server's metrics, under vLLM's names where it has them. Thread-safe.
class Metrics {
 public:
  // One choice that has ended.
  struct FinishedChoice {
    std::string_view reason;  // "stop", "length", "abort" or "error"
    int prompt_tokens = 0;
    int tokens = 0;
    double seconds = 0;  // since its call arrived
    Stats stats;
  };

  Metrics(const std::string& model_name, const std::string& draft_name);
  ~Metrics();

  void count_response(int status);

  // `seconds` since the call arrived for a choice's first token, and otherwise since the token before.
  void count_token(bool first, double seconds);

  void count_reply(const FinishedChoice& reply);

  // In Prometheus's text format.
  std::string text(const EngineStatus& status, const MemoryBudget& memory);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace brinco::service
