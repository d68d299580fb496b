#include "api/engine_info.h"

#include <limits>

#include "api/runtime.h"

namespace brinco {
namespace {

ModelInfo model_info(const Runtime::Loaded& loaded) {
  const Description& description = loaded.description;
  return {loaded.path, description.run_format, description.weight_bytes, description.kv_bytes_per_token, loaded.name};
}

std::optional<ModelInfo> draft_info(Runtime& runtime) {
  if (runtime.draft() != nullptr) return model_info(*runtime.draft());
  const HeadInfo* head = runtime.head();
  if (head == nullptr) return std::nullopt;
  const Description& about = head->description;
  return ModelInfo{head->path, about.run_format, about.weight_bytes, about.kv_bytes_per_token, head->name};
}

// LongRoPE models have their full context only if more than the original one is asked for.
int max_context(Runtime& runtime) {
  try {
    return describe(runtime.checkpoint(), "", "", std::numeric_limits<int>::max()).shape.context;
  } catch (const Error&) {
    return runtime.target().description.shape.context;  // The settings for a longer one are unusable.
  }
}

}  // namespace

EngineInfo engine_info(Runtime& runtime) {
  const Checkpoint& checkpoint = runtime.checkpoint();
  const MemoryPlan& memory = runtime.memory();
  return {.model = model_info(runtime.target()),
          .draft = draft_info(runtime),
          .known_draft = auto_draft(checkpoint),
          .backend = runtime.backend().name(),
          .default_sampling = checkpoint.default_sampling(),
          .has_encoder = runtime.target().description.shape.has_encoder(),
          .tokenizer_size = checkpoint.vocabulary().size(),
          .max_context = max_context(runtime),
          .weight_bytes = memory.weight_bytes,
          .cache_bytes = memory.cache_bytes,
          .working_bytes = memory.working_bytes,
          .cache_tokens = memory.pages * kPageTokens,
          .head = runtime.head() != nullptr ? runtime.head()->kind : ""};
}

}  // namespace brinco
