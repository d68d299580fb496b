// The models of a check, loaded on one backend with KV caches that are just large enough.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "check/subject.h"
#include "model/runner.h"

namespace brinco::check {

// How much a check holds at one time.
struct Workload {
  int cases = 0;         // the most that are checked together
  int context = 0;       // the tokens of the longest case
  int reply_tokens = 0;  // of each case
};

// Forwards to another model, and remembers the last row of logits that it produced.
class LogitRecordingModel final : public Model {
 public:
  explicit LogitRecordingModel(std::unique_ptr<Model> model) : model_(std::move(model)) {}

  const ModelShape& shape() const override { return model_->shape(); }

  Rows forward(const ForwardPass& pass) const override {
    const Rows logits = model_->forward(pass);
    if (logits.count > 0) last_ = logits.from(logits.count - 1);
    return logits;
  }

  void encode(const ForwardPass& pass, const EncoderPart& part, Batch& slice) const override {
    model_->encode(pass, part, slice);
  }

  // Empty if the model has produced no logits since the last call.
  std::optional<Rows> take_last() { return std::exchange(last_, std::nullopt); }

 private:
  std::unique_ptr<Model> model_;
  mutable std::optional<Rows> last_;
};

// The runners refer to the other members, so this must not be moved once it is loaded.
struct LoadedModels {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  std::optional<Runner> runner;
  std::optional<LogitRecordingModel> draft;
  std::optional<Runner> draft_runner;
};

// Throws if the weights, the KV caches and the recorded logits would not fit in memory.
void require_memory(const Subject& subject, const Workload& workload, const Backend& backend);

// Loads the target, and optionally the draft model, on `loaded.backend`.
void load_models(const Subject& subject, const Workload& workload, bool with_draft, LoadedModels& loaded);

}  // namespace brinco::check
