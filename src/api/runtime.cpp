#include "api/runtime.h"

#include <algorithm>
#include <random>

#include "backend/cpu/cpu_backend.h"
#include "base/fail.h"
#include "base/system.h"
#include "draft/lookup_drafter.h"
#include "draft/model_drafter.h"
#include "draft/pass_timer.h"
#include "model/families.h"

namespace brinco {
namespace {

constexpr int kMaxThreads = 1024;

// Rows of the longest pass. Past this, reading a prompt gets no faster, and other requests wait longer.
constexpr int kMaxRows = 128;

// Tokens of cache beyond the context, for a round's guesses.
constexpr int kSpareTokens = ModelDrafter::kRoundRows + 2 * kPageTokens;

// The cache has room for this many full contexts if memory allows, so that concurrent requests need not wait.
constexpr int kContexts = 8;

// Set aside for activations, logits and the program itself.
constexpr double kWorkingBytes = 200e6;

// Idle cached prefixes may add this share of the weights' size to resident memory.
constexpr double kIdleShare = 0.05;

// For timing a model that this machine has not run before. The first token waits for it.
constexpr double kMeasureSeconds = 0.5;

std::unique_ptr<Backend> make_backend(const EngineOptions& options) {
  // Whatever can be refused without a download is refused here.
  if (options.model.empty()) throw InvalidArgument("model", "it is required");
  weight_format(options.quant, "quant");
  weight_format(options.draft_quant, "draft_quant");
  kv_format(options.kv);
  if (!options.draft_quant.empty() && options.draft.empty())
    throw InvalidArgument("draft_quant", "it needs a draft model");
  if (options.context < 0) throw InvalidArgument("context", "must not be negative");
  if (options.threads < 0 || options.threads > kMaxThreads) {
    throw InvalidArgument("threads", cat("must be from 0 to ", kMaxThreads, ", not ", options.threads));
  }
  if (options.device == "reference") return make_reference_backend();
  if (options.device != "cpu") {
    throw InvalidArgument("device", cat("this build has cpu and reference, not \"", options.device, "\""));
  }
  return make_cpu_backend(options.threads > 0 ? options.threads : usable_cores(), environment("BRINCO_ISA"));
}

std::string megabytes(double bytes) { return cat(static_cast<std::int64_t>(bytes / 1e6), " MB"); }

void notify(const EngineOptions& options, const std::string& line) {
  if (options.on_notice) options.on_notice(line);
}

}  // namespace

Runtime::Runtime(const EngineOptions& options)
    : backend_(make_backend(options)), checkpoint_(options.model, Checkpoint::Need::kWeights, options.on_download) {
  target_.description = describe(checkpoint_, options.quant, options.kv, options.context);
  Pairing pairing;
  if (!options.draft.empty()) {
    pairing = pair_with_draft(checkpoint_, target_.description.shape, options);
    if (pairing.fit == Fit::kUnusable) {
      fail(pairing.checkpoint->folder().string(), " cannot draft for ", options.model, ": ", pairing.reason);
    }
    draft_.emplace().description = pairing.description;
    make_drafter_ = std::move(pairing.make_drafter);
  }

  const int tokens = plan_memory(options);
  speculator_.emplace(load(target_, checkpoint_, options, tokens), clock_);
  if (draft_) {
    const CostModel costs = load(*draft_, *pairing.checkpoint, options, tokens);
    speculator_->add(make_model_drafter(), costs, options.draft == "self");
  }
  speculator_->add(make_lookup_drafter());
  core_.emplace(*target_.runner, *speculator_, checkpoint_.vocabulary(), clock_, CoreOptions{.context = context_});
}

Runtime::~Runtime() {
  const Controller& controller = speculator_->controller();
  target_.cost_cache->save(controller.target_costs());
  if (draft_) draft_->cost_cache->save(controller.drafter_costs(speculator_->find("model")));
}

// Sets the context, and returns how many tokens each cache may hold.
int Runtime::plan_memory(const EngineOptions& options) {
  const int longest = target_.description.shape.context;
  if (options.context > longest) {
    throw InvalidArgument("context", cat(options.context, " is more than the model's context of ", longest));
  }
  const Description none;
  const Description& draft = draft_ ? draft_->description : none;
  const auto weights = static_cast<double>(target_.description.weight_bytes + draft.weight_bytes);
  const auto per_token = static_cast<double>(target_.description.kv_bytes_per_token + draft.kv_bytes_per_token);
  const auto available = static_cast<double>(available_memory());
  const double fitting = (available - weights - kWorkingBytes) / per_token - kSpareTokens;

  const int least = options.context > 0 ? options.context : std::min(longest, 256);
  if (fitting < least) {
    fail("not enough memory: ", megabytes(available), " is available, but the weights need ", megabytes(weights),
         ", a context of ", least, " tokens ", megabytes(per_token * (least + kSpareTokens)), " and the rest ",
         megabytes(kWorkingBytes));
  }
  context_ = options.context > 0 ? options.context : static_cast<int>(std::min<double>(longest, fitting));
  if (options.context == 0 && context_ < longest) {
    notify(options, cat("the context is ", context_, " tokens, not the model's ", longest, ", to fit in memory"));
  }
  return static_cast<int>(std::min(fitting, static_cast<double>(kContexts) * context_)) + kSpareTokens;
}

CostModel Runtime::load(Loaded& loaded, const Checkpoint& checkpoint, const EngineOptions& options, int tokens) {
  const Description& about = loaded.description;
  Weights weights(checkpoint.tensors(), backend_.get(), about.conversion);
  loaded.model = load_model(checkpoint.config(), weights, options.context);
  const auto idle_pages = static_cast<int>(kIdleShare * about.weight_bytes / about.kv_bytes_per_token / kPageTokens);
  loaded.runner = std::make_unique<Runner>(
      *backend_, *loaded.model, RunnerOptions{about.kv_type, ceil_div(tokens, kPageTokens), idle_pages, kMaxRows});

  const ModelShape& shape = about.shape;
  const CostCache& cache = loaded.cost_cache.emplace(
      cat(processor_name(), "; ", backend_->name(), "; ", about.parameters, " parameters as ", about.run_format, " in ",
          about.weight_bytes, " bytes; ", shape.layers, " layers of ", shape.width, "; ", shape.kv_heads,
          " KV heads as ", dtype_name(about.kv_type)));
  if (const std::optional<CostModel> known = cache.load()) return *known;
  const CostModel costs = measure_costs(*loaded.runner, weights.totals(), kMeasureSeconds, clock_);
  if (const auto problem = cache.save(costs); problem && &loaded == &target_) {
    notify(options, "pass costs will be measured at every start, since they cannot be kept: " + *problem);
  }
  return costs;
}

std::unique_ptr<Drafter> Runtime::make_model_drafter() { return make_drafter_(*draft_->runner); }

Job Runtime::make_job(const Request& request) const {
  const Sampling& asked = request.sampling;
  const Sampling& usual = checkpoint_.default_sampling();
  Job job{.submitted = clock_.now()};
  job.prompt = checkpoint_.encode(request.prompt);
  job.prediction = checkpoint_.encode_fragment(request.speculation.prediction);
  job.sampling = {.temperature = asked.temperature.value_or(usual.temperature.value_or(0)),
                  .top_k = asked.top_k.value_or(usual.top_k.value_or(0)),
                  .top_p = asked.top_p.value_or(usual.top_p.value_or(1)),
                  .min_p = asked.min_p.value_or(usual.min_p.value_or(0)),
                  .repetition_penalty = asked.repetition_penalty.value_or(usual.repetition_penalty.value_or(1)),
                  .presence_penalty = asked.presence_penalty,
                  .frequency_penalty = asked.frequency_penalty,
                  .logit_bias = asked.logit_bias,
                  // 32 bits, which every JSON reader gives back exactly.
                  .seed = asked.seed ? *asked.seed : std::random_device()()};
  job.speculation = request.speculation;
  job.max_tokens = request.max_tokens;
  job.stop = request.stop;
  if (!request.ignore_eos) job.eos = checkpoint_.eos();
  job.logprobs = request.logprobs;
  job.prompt_logprobs = request.prompt_logprobs;
  core_->validate(job);
  return job;
}

}  // namespace brinco
