#include "check/loaded_models.h"

#include <algorithm>

#include "api/memory_plan.h"
#include "base/fail.h"
#include "base/system.h"
#include "draft/model_drafter.h"

namespace brinco::check {
namespace {

// A draft model with another tokenizer gets room for this many of its tokens for each of the target's.
constexpr int kBridgedTokensPerToken = 8;

// The pages that all concurrent cases need, with their guesses and two spare pages each.
int workload_pages(const Workload& workload) {
  const int pages_per_case = ceil_div(workload.context + ModelDrafter::kRoundRows, kPageTokens) + 2;
  return workload.cases * pages_per_case;
}

// The target's cache holds the baseline replies as well as the current run.
int target_pages(const Workload& workload) { return 2 * workload_pages(workload); }

}  // namespace

void require_memory(const Subject& subject, const Workload& workload, const Backend& backend) {
  const auto cache_bytes = [](const Description& about, int pages, int contexts) {
    return about.shape.cache.bytes(about.shape.cache.size_for(pages, contexts));
  };
  const auto model_bytes = [&](const Description& about, int pages) {
    return about.weight_bytes + cache_bytes(about, pages, workload.cases);
  };
  const int chunked_run_pages = ceil_div(workload.context, kPageTokens);  // that run has a cache of its own
  std::size_t models = model_bytes(subject.target.about, target_pages(workload)) +
                       cache_bytes(subject.target.about, chunked_run_pages, 1);
  if (subject.draft) models += model_bytes(subject.draft->about, workload_pages(workload));

  // Each case has a baseline and a current reply, and the first case's baseline is kept for the other platforms.
  const int transcripts = 2 * workload.cases + 1;
  const std::size_t row_bytes = sizeof(float) * subject.target.about.shape.vocab;
  const std::size_t logits = row_bytes * transcripts * std::min(workload.reply_tokens, workload.context);

  const auto require = [](std::size_t needed, std::size_t available, const char* what) {
    if (needed <= available) return;
    fail("not enough memory: ", available / 1'000'000, " MB is available, but ", what, " need ", needed / 1'000'000,
         " MB");
  };
  const std::optional<std::size_t> device = backend.device_memory();
  require(models, device.value_or(available_memory()), "the weights and caches");
  require(logits, available_memory() - (device ? 0 : std::min(models, available_memory())), "the replies' logits");
}

void load_models(const Subject& subject, const Workload& workload, bool with_draft, LoadedModels& loaded) {
  const auto runner_options = [&](const Loadable& model, int pages) {
    return RunnerOptions{model.about.kv_type, pages, pages, kMaxRows, workload.cases};
  };
  require_operations(*loaded.backend, subject.target.about);
  if (with_draft) require_operations(*loaded.backend, subject.draft->about);
  loaded.model = subject.target.load(*loaded.backend);
  loaded.runner.emplace(*loaded.backend, *loaded.model, runner_options(subject.target, target_pages(workload)));
  if (!with_draft) return;
  loaded.draft.emplace(subject.draft->load(*loaded.backend));
  const int draft_pages = workload_pages(workload) * (subject.bridged ? kBridgedTokensPerToken : 1);
  RunnerOptions options = runner_options(*subject.draft, draft_pages);
  options.idle_pages = workload_pages(workload);
  loaded.draft_runner.emplace(*loaded.backend, *loaded.draft, options);
}

}  // namespace brinco::check
