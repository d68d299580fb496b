// Everything that EngineOptions brings into being, short of the thread that steps it.
#pragma once

#include <memory>
#include <optional>

#include "api/checkpoint.h"
#include "api/cost_cache.h"
#include "api/describe.h"
#include "api/pairing.h"
#include "base/clock.h"
#include "brinco/engine.h"
#include "engine/engine_core.h"

namespace brinco {

class Runtime {
 public:
  // One model, loaded.
  struct Loaded {
    Description description;
    std::unique_ptr<Model> model;
    std::unique_ptr<Runner> runner;
    std::optional<CostCache> cost_cache;
  };

  // Checks both models and the memory that they need before it converts any weight.
  explicit Runtime(const EngineOptions& options);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  // Saves the costs that were learned.
  ~Runtime();

  // These are thread-safe.
  const Checkpoint& checkpoint() const { return checkpoint_; }
  int context() const { return context_; }
  Job make_job(const Request& request) const;

  EngineCore& core() { return *core_; }
  const Controller& controller() { return speculator_->controller(); }  // the draft model, if any, is its drafter 0
  const Backend& backend() const { return *backend_; }
  Loaded& target() { return target_; }
  Loaded* draft() { return draft_ ? &*draft_ : nullptr; }

  // Another drafter on the draft model's runner. Only one may have requests open at a time.
  std::unique_ptr<Drafter> make_model_drafter();

 private:
  int plan_memory(const EngineOptions& options);
  CostModel load(Loaded& loaded, const Checkpoint& checkpoint, const EngineOptions& options, int tokens);

  SteadyClock clock_;
  std::unique_ptr<Backend> backend_;
  Checkpoint checkpoint_;
  int context_ = 0;
  Loaded target_;
  std::optional<Loaded> draft_;
  DrafterMaker make_drafter_;
  std::optional<Speculator> speculator_;
  std::optional<EngineCore> core_;
};

// For the project's own tools. The engine must have no request open, and get none meanwhile.
struct EngineInternals {
  static Runtime& runtime(Engine& engine);
};

}  // namespace brinco
