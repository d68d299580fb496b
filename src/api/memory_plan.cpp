#include "api/memory_plan.h"

#include <algorithm>

#include "base/fail.h"
#include "draft/model_drafter.h"

namespace brinco {
namespace {

// Tokens of cache beyond the context, for a round's guesses.
constexpr int kSpareTokens = ModelDrafter::kRoundRows + 2 * kPageTokens;

// The same, and the rounding of the cache up to whole pages.
constexpr int kOverheadTokens = kSpareTokens + kPageTokens;

// A shorter context than this is of no use, so the engine refuses to start unless the user asked for one.
constexpr int kLeastContext = 256;

// The cache has room for this many full contexts if memory allows, so that concurrent requests need not wait.
constexpr int kContexts = 8;

// Slots are numbered with an int.
constexpr double kMostTokens = 1 << 30;

// Set aside for activations, logits and the program itself.
constexpr double kWorkingBytes = 200e6;

// Idle cached prefixes may add this share of the weights' size to resident memory.
constexpr double kIdleShare = 0.05;

std::string megabytes(double bytes) { return cat(static_cast<std::int64_t>(bytes / 1e6), " MB"); }

}  // namespace

MemoryPlan plan_memory(const Description& target, const Description* draft, const EngineOptions& options,
                       std::uint64_t available, bool on_gpu) {
  const int longest = target.shape.context;
  if (options.context > longest) {
    throw InvalidArgument("context", cat(options.context, " is more than the model's context of ", longest));
  }
  if (options.cache_tokens > 0 && options.cache_tokens < options.context) {
    throw InvalidArgument("cache_tokens", cat(options.cache_tokens, " is less than the context of ", options.context));
  }
  const auto weights = static_cast<double>(target.weight_bytes + (draft ? draft->weight_bytes : 0));
  const auto per_token = static_cast<double>(target.kv_bytes_per_token + (draft ? draft->kv_bytes_per_token : 0));
  const bool user_limited = options.memory > 0 && options.memory <= available;
  const auto budget = static_cast<double>(user_limited ? options.memory : available);
  const double cache_budget = budget - weights - kWorkingBytes;
  const double fitting = std::min(cache_budget / per_token - kOverheadTokens, kMostTokens);

  const int least = options.cache_tokens > 0 ? options.cache_tokens
                    : options.context > 0    ? options.context
                                             : std::min(longest, kLeastContext);
  if (fitting < least) {
    fail("not enough memory", on_gpu ? " on the GPU" : "", ": ", megabytes(budget),
         user_limited ? " is allowed" : " is available", ", but the weights need ", megabytes(weights),
         options.cache_tokens > 0 ? ", a cache of " : ", a context of ", least, " tokens ",
         megabytes(per_token * (least + kOverheadTokens)), " and the rest ", megabytes(kWorkingBytes));
  }

  MemoryPlan plan;
  const double room = options.cache_tokens > 0 ? options.cache_tokens : fitting;
  plan.context = options.context > 0 ? options.context : static_cast<int>(std::min<double>(longest, room));
  const bool user_sized = options.cache_tokens > 0 || options.memory > 0;
  // On a GPU, pages take their memory whether they are used or not. So by default the cache takes only half of the
  // room there, and cached prefixes may fill all of it.
  const double share = on_gpu ? std::max<double>(room / 2, plan.context) : room;
  const double tokens = user_sized ? room : std::min(share, static_cast<double>(kContexts) * plan.context);
  plan.pages = ceil_div(static_cast<int>(tokens) + kSpareTokens, kPageTokens);
  const double idle_tokens = (options.keep_prefixes ? 1 : kIdleShare) * weights / per_token;
  plan.idle_pages =
      user_sized || on_gpu ? plan.pages : static_cast<int>(std::min<double>(plan.pages, idle_tokens / kPageTokens));
  plan.weight_bytes = static_cast<std::uint64_t>(weights);
  plan.cache_bytes = static_cast<std::uint64_t>(per_token * plan.pages * kPageTokens);
  plan.working_bytes = static_cast<std::uint64_t>(kWorkingBytes);
  return plan;
}

}  // namespace brinco
