#include "plan/survey.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/system.h"
#include "draft/lookup_drafter.h"
#include "model/families.h"
#include "simulate/recorder.h"

namespace brinco::plan {
namespace {

// The shares of time. No part is held to less than kLeastSeconds, which spares tiny models the compromises.
constexpr double kTargetTimingShare = 0.16;
constexpr double kGuestTimingShare = 0.02;
constexpr double kDraftShare = 0.1;  // for scoring one, and all together
constexpr double kAllDraftsShare = 0.36;
constexpr double kCopyShare = 0.04;
constexpr double kConfirmationShare = 0.05;
constexpr double kLeastSeconds = 0.2;

// What is done whatever it takes, and what is enough.
constexpr int kLeastRounds = 3;
constexpr int kMostRounds = 15;
constexpr int kLeastScored = 192;
constexpr int kMostConfirmed = 6;
constexpr int kConfirmedTokens = 48;
constexpr int kPlainTokens = 8;

// A real run is short, so timing noise alone often moves it by half of this.
constexpr double kAgreement = 1.2;

// All speed-ups are over the pass of one row, so it is timed twice.
constexpr std::array kTargetRows = {1, 8, 2, 12, 4, 16, 1, 6};
constexpr std::array kGuestRows = {1, 2, 4, 1, 8};

// Passes of many rows take longer, and are timed less often.
constexpr std::array kManyTargetRows = {24, 32};
constexpr std::array kManyGuestRows = {16};

// A bridged draft seldom follows the true text further.
constexpr int kBridgedStride = 6;

// A guest's cache is touched only as it is used. A bridged one may need several tokens for each of the target's.
constexpr int kGuestTokens = 5120;
constexpr int kTokensPerToken = 4;

// Adds up the time of a model's passes.
class MeteredModel final : public Model {
 public:
  explicit MeteredModel(std::unique_ptr<Model> inner) : inner_(std::move(inner)) {}

  const ModelShape& shape() const override { return inner_->shape(); }

  Rows forward(const ForwardPass& pass) const override {
    const double start = clock_.now();
    const Rows logits = inner_->forward(pass);
    pass.backend.finish();
    seconds_ += clock_.now() - start;
    return logits;
  }

  void encode(const ForwardPass& pass, const Source& source, Batch& slice) const override {
    const double start = clock_.now();
    inner_->encode(pass, source, slice);
    pass.backend.finish();
    seconds_ += clock_.now() - start;
  }

  // A clock that stands still during passes.
  double outside() const { return clock_.now() - seconds_; }

 private:
  std::unique_ptr<Model> inner_;
  SteadyClock clock_;
  mutable double seconds_ = 0;
};

std::unique_ptr<Runtime> load_target(const Options& options) {
  constexpr const char* kAdvice =
      "; to plan with estimates in place of its weights, assume an --acceptance such as 0.7";
  if (is_config_only(options.engine.model))
    fail(options.engine.model, ": it has no safetensors or GGUF weights", kAdvice);
  options.on_progress({"loading " + options.engine.model});
  EngineOptions engine = options.engine;
  engine.draft_quant.clear();
  try {
    return std::make_unique<Runtime>(engine);
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("not enough memory")) fail(error.what(), kAdvice);
    throw;
  }
}

std::string label_of(const Contender& contender) { return contender.name + " at " + contender.description.run_format; }

// Sums over the requests of a run.
struct Tally {
  double seconds = 0;
  int tokens = 0;
  int rounds = 0;

  void add(const Stats& stats, int reply_size) {
    seconds += stats.decode_seconds;
    tokens += reply_size - 1;
    rounds += stats.rounds;
  }
  double token_seconds() const { return seconds / tokens; }
  double tokens_per_pass() const { return static_cast<double>(tokens) / rounds; }
};

Tally simulate(const Scenario& scene) {
  Tally tally;
  const std::vector<Stats> stats = simulate_alone(scene);
  for (std::size_t i = 0; i < stats.size(); ++i) tally.add(stats[i], scene.texts[i].reply_size());
  return tally;
}

}  // namespace

struct Survey::Guest {
  Guest(Backend& backend, std::unique_ptr<Model> loaded, const RunnerOptions& options)
      : model(std::move(loaded)), runner(backend, model, options) {}

  MeteredModel model;
  Runner runner;
};

Survey::Survey(const Options& options, Plan& plan) : options_(options), plan_(plan), runtime_(load_target(options)) {
  Request request = options.request;
  request.speculation = {};
  for (const NamedPrompt& prompt : options.prompts(runtime_->checkpoint().has_chat_template())) {
    request.prompt = prompt.prompt;
    request.sampling.seed = options.request.sampling.seed.value_or(0) + jobs_.size();
    try {
      jobs_.push_back(runtime_->make_job(request));
    } catch (const InvalidArgument& error) {
      if (error.field() == "prompt" || error.field() == "messages") fail(prompt.origin, ": ", error.reason());
      throw;
    } catch (const Error& error) {
      fail(prompt.origin, ": ", error.what());
    }
  }
  if (jobs_.empty()) throw InvalidArgument("prompts", "there are none");
  plan.machine = cat(processor_name(), ", ", runtime_->backend().name());
}

Survey::~Survey() {
  const std::optional<CostCache> cache = runtime_->target().cost_cache;
  runtime_.reset();  // first, since it saves what its own controller believes
  if (cache && target_belief_) cache->save(*target_belief_);
}

void Survey::report(const std::string& stage, int done, int total) const { options_.on_progress({stage, done, total}); }

double Survey::budget(double share) const { return std::max(kLeastSeconds, share * plain_seconds_); }

std::string Survey::self_quant() const {
  return options_.engine.draft_quant.empty() ? "q4_0" : options_.engine.draft_quant;
}

Stopwatch Survey::stopwatch(Runner& runner, const Description& model) {
  return {runtime_->backend(), runner, model, depth_, clock_};
}

Evidence Survey::gather() {
  Evidence evidence{.target = runtime_->target().description};
  write_texts(evidence);
  target_watch_.emplace(stopwatch(*runtime_->target().runner, evidence.target));
  time_target();
  evidence.costs = target_watch_->costs();
  for (const Text& text : evidence.texts) {
    plain_seconds_ +=
        evidence.costs.prefill_seconds(text.prompt_size, 0) + text.reply_size() * target_watch_->step_seconds();
  }

  std::vector<DraftName> drafts = find_drafts();
  const bool self_named = std::erase_if(drafts, [](const DraftName& draft) { return draft.name == "self"; }) > 0;
  const double loads = static_cast<double>(drafts.size()) * (options_.engine.draft_quant.empty() ? 2 : 1);
  for (const DraftName& draft : drafts) try_draft(draft, std::min(kDraftShare, kAllDraftsShare / loads), evidence);
  try_copies(self_named, evidence);
  while (target_rounds_ < kLeastRounds ||
         (target_rounds_ < kMostRounds && target_seconds_ < budget(kTargetTimingShare))) {
    time_target();
  }

  evidence.costs = target_watch_->costs();
  target_belief_ = evidence.costs;
  const Hardware here = reached(evidence.target, evidence.costs);
  plan_.bandwidth = here.bandwidth;
  plan_.compute = here.compute;
  for (std::vector<Contender>* contenders : {&evidence.drafts, &evidence.formats}) {
    for (Contender& contender : *contenders) {
      if (contender.score.tokens == 0) {
        contender.costs = ideal_costs(contender.description, here);
        continue;
      }
      contender.costs.scale(target_watch_->step_seconds());
      if (contender.name != "self") continue;
      contender.costs.per_cached = evidence.costs.per_cached;
      contender.costs.per_attended = evidence.costs.per_attended;
    }
  }
  return evidence;
}

void Survey::write_texts(Evidence& evidence) {
  const std::vector<Result> results = run_jobs(runtime_->core(), jobs_, [&](int tokens, int /*ended*/) {
    report(cat("answering ", jobs_.size(), jobs_.size() == 1 ? " prompt" : " prompts"), tokens,
           static_cast<int>(std::min<std::size_t>(jobs_.size() * *options_.request.max_tokens, 1 << 30)));
  });
  runtime_->core().forget();
  for (std::size_t i = 0; i < jobs_.size(); ++i) {
    const auto prompt_size = static_cast<int>(jobs_[i].prompt.size());
    Text text{jobs_[i].prompt, prompt_size, std::min(*jobs_[i].max_tokens, runtime_->context() - prompt_size),
              jobs_[i].sampling};
    text.tokens.insert(text.tokens.end(), results[i].tokens.begin(), results[i].tokens.end());
    longest_ = std::max(longest_, text.size());
    evidence.texts.push_back(std::move(text));
  }
  if (cheapest_first(evidence.texts).empty())
    fail("every reply ended at its first token, so there is no decoding to plan");
  depth_ = usual_depth(evidence.texts);
}

// Its rounds are spread over the whole survey, since a shared machine's speed drifts.
void Survey::time_target() {
  report("timing the target");
  const double start = clock_.now();
  target_watch_->time_steps(kTargetRows);
  target_watch_->time_choice(jobs_.front().sampling);
  if (target_rounds_++ % 2 == 0 && target_seconds_ < budget(kTargetTimingShare)) {
    target_watch_->time_steps(kManyTargetRows);
    target_watch_->time_reading();
    target_watch_->time_context();
  }
  target_seconds_ += clock_.now() - start;
}

std::vector<DraftName> Survey::find_drafts() {
  const Checkpoint& target = runtime_->checkpoint();
  if (!options_.drafts.empty()) return expand_drafts(options_.drafts, target.folder());
  report("looking for drafts in the local cache");
  std::vector<DraftName> drafts = cached_drafts(target, runtime_->target().description);
  const std::string known = known_draft(target.config());
  if (!known.empty() && (drafts.empty() || drafts.front().name != known)) plan_.suggestions.push_back(known);
  return drafts;
}

int Survey::open(const std::string& location) {
  EngineOptions engine = options_.engine;
  engine.draft = location;
  Pairing pairing = pair_with_draft(runtime_->checkpoint(), runtime_->target().description.shape, engine);
  if (pairing.fit == Fit::kUnusable) fail(pairing.reason);
  pairings_.push_back(std::move(pairing));
  return static_cast<int>(pairings_.size()) - 1;
}

void Survey::try_draft(const DraftName& draft, double share, Evidence& evidence) {
  std::vector<std::string> quants = {options_.engine.draft_quant};
  int source = 0;
  try {
    report("opening " + draft.name);
    if (is_config_only(draft.location)) fail("it has no safetensors or GGUF weights; --acceptance plans without them");
    source = open(draft.location);
    if (quants[0].empty() && pairings_[source].description.run_format == "q8_0") quants.emplace_back("q4_0");
  } catch (const Error& error) {
    plan_.unusable.push_back({draft.name, error.what()});
    return;
  }
  for (const std::string& quant : quants) {
    try {
      evidence.drafts.push_back(measure(draft.name, source, quant, share, evidence));
    } catch (const Error& error) {
      plan_.unusable.push_back({draft.name, quant.empty() ? error.what() : cat("at ", quant, ", ", error.what())});
    }
  }
}

// The 4-bit copy is measured once, and serves both as a draft and as a target.
void Survey::try_copies(bool self_named, Evidence& evidence) {
  if (!options_.copies && !self_named) return;
  const EngineOptions& engine = options_.engine;
  const auto describe_as = [&](const std::string& quant) {
    return describe(runtime_->checkpoint(), quant, engine.kv, engine.context);
  };
  const std::vector<std::string> smaller =
      smaller_formats(evidence.target, [&](const std::string& quant) { return describe_as(quant).weight_bytes; });
  const bool self_smaller = std::ranges::count(smaller, self_quant()) > 0;
  const bool try_self = self_named || (self_quant() == "q4_0" && self_smaller);
  if (!try_self && self_quant() == "q4_0")
    plan_.unusable.push_back({"self", "a 4-bit copy is hardly smaller than the target"});

  std::vector<std::string> quants = options_.copies ? smaller : std::vector<std::string>();
  const std::size_t formats = quants.size();
  if (try_self && std::ranges::count(quants, self_quant()) == 0) quants.push_back(self_quant());
  const int source = quants.empty() ? 0 : open("self");
  for (std::size_t i = 0; i < quants.size(); ++i) {
    const bool drafts = try_self && quants[i] == self_quant();
    Contender copy{.name = "self", .quant = quants[i], .description = describe_as(quants[i])};
    try {
      copy = measure("self", source, quants[i], kCopyShare, evidence);
      if (drafts) evidence.drafts.emplace_back(copy).quant = engine.draft_quant;
    } catch (const Error& error) {
      if (drafts) plan_.unusable.push_back({"self", error.what()});
      if (i < formats)
        plan_.notes.push_back(cat("The target's speed at ", quants[i], " is an estimate: ", error.what(), "."));
    }
    if (i < formats) evidence.formats.push_back(std::move(copy));
  }
}

std::unique_ptr<Survey::Guest> Survey::load(const Contender& contender) {
  report("loading " + label_of(contender));
  const Description& about = contender.description;
  const std::size_t needed = about.weight_bytes + about.kv_bytes_per_token * (kGuestTokens / 2 + longest_);
  const std::size_t available = runtime_->backend().device_memory().value_or(available_memory());
  if (needed > available) {
    fail("it needs ", needed / 1000000, " MB beside the target, and ", available / 1000000, " MB is available");
  }
  const Checkpoint& checkpoint = *pairings_[contender.source].checkpoint;
  Weights weights(checkpoint.tensors(), &runtime_->backend(), about.conversion);
  const int pages = ceil_div(kGuestTokens + kTokensPerToken * longest_, kPageTokens);
  return std::make_unique<Guest>(runtime_->backend(), load_model(checkpoint.config(), weights, options_.engine.context),
                                 RunnerOptions{about.kv_type, pages, 0, kMaxRows});
}

Contender Survey::measure(const std::string& name, int source, const std::string& quant, double share,
                          const Evidence& evidence) {
  const Pairing& pairing = pairings_[source];
  const EngineOptions& engine = options_.engine;
  Contender contender{.name = name, .quant = quant, .fit = fit_name(pairing.fit), .source = source};
  contender.description =
      quant.empty() ? pairing.description : describe(*pairing.checkpoint, quant, engine.kv, engine.context);
  {
    const std::unique_ptr<Guest> guest = load(contender);
    score(*guest, evidence, share, contender);
    time_guest(*guest, evidence, contender);
  }
  if (target_rounds_ < kMostRounds && target_seconds_ < budget(kTargetTimingShare) / 2) time_target();
  return contender;
}

// Whole prompts are dear, so the shortest go first. Tails all cost the same, and matter most for the longest.
void Survey::score(Guest& guest, const Evidence& evidence, double share, Contender& contender) {
  const Pairing& pairing = pairings_[contender.source];
  const std::unique_ptr<Drafter> drafter = pairing.make_drafter(guest.runner);
  const int stride = pairing.fit == Fit::kBridged ? kBridgedStride : kLongestStride;
  std::vector<int> order = cheapest_first(evidence.texts);
  std::vector<double> choices;
  const auto read = [&](int window, int least_tokens, double seconds) {
    Score score;
    const double deadline = clock_.now() + seconds;
    for (int done = 0; done < std::ssize(order) && (score.tokens < least_tokens || clock_.now() < deadline); ++done) {
      double mark = guest.model.outside();
      score_text(*drafter, evidence.target.shape, evidence.texts, order[done], {stride, window}, score, [&](int asked) {
        choices.push_back((guest.model.outside() - mark) / asked);
        report("scoring " + label_of(contender));
        mark = guest.model.outside();
      });
    }
    borrow_guesses(evidence.texts, score);
    return score;
  };
  contender.score = read(Drafter::kWhole, kLeastScored, budget(share));
  if (contender.name != "self" || contender.quant == self_quant()) {
    std::reverse(order.begin(), order.end());
    contender.score.tail_guesses = read(kShortTail, kLeastScored / 2, budget(share) / 3).guesses;
  }
  contender.costs.per_choice = median(choices);
}

// In turn with the target. The costs are left in units of the target's steps of that time, for gather() to scale.
void Survey::time_guest(Guest& guest, const Evidence& evidence, Contender& contender) {
  Stopwatch own = stopwatch(guest.runner, contender.description);
  Stopwatch beside = stopwatch(*runtime_->target().runner, evidence.target);
  const double deadline = clock_.now() + budget(kGuestTimingShare);
  for (int round = 0; round < kLeastRounds || (round < kMostRounds && clock_.now() < deadline); ++round) {
    report("timing " + label_of(contender));
    beside.time_steps(std::array{1, 1});
    own.time_steps(kGuestRows);
    if (round % kLeastRounds != 0) continue;
    own.time_steps(kManyGuestRows);
    own.time_reading();
    if (contender.name != "self") own.time_context();
  }
  const double per_choice = contender.costs.per_choice;
  contender.costs = own.costs();
  contender.costs.per_choice = per_choice;
  contender.costs.scale(1 / beside.step_seconds());
}

Confirmation Survey::confirm(const Evidence& evidence, const Contender* draft, const std::string& label) {
  const std::unique_ptr<Guest> guest = draft == nullptr ? nullptr : load(*draft);
  Speculator speculator(evidence.costs, clock_);
  if (draft != nullptr) {
    speculator.add(pairings_[draft->source].make_drafter(guest->runner), draft->costs, draft->name == "self");
  }
  speculator.add(make_lookup_drafter());
  EngineCore core(*runtime_->target().runner, speculator, runtime_->checkpoint().vocabulary(), clock_,
                  {.context = runtime_->context()});
  const auto run = [&](const Job& job, Tally& tally) {
    Result result = run_jobs(core, {&job, 1}, [&](int, int) { report("confirming " + label); }).front();
    tally.add(result.stats, static_cast<int>(result.tokens.size()));
    return std::move(result.tokens);
  };

  std::vector<Text> texts;
  Score score;
  Tally plain;
  Tally speculative;
  const double deadline = clock_.now() + budget(kConfirmationShare);
  for (const int number : cheapest_first(evidence.texts)) {
    if (!texts.empty() && (texts.size() == kMostConfirmed || clock_.now() > deadline)) break;
    Text& text = texts.emplace_back(evidence.texts[number]);
    text.max_tokens = std::min(text.max_tokens, kConfirmedTokens);
    text.tokens.resize(std::min(text.size(), text.prompt_size + text.max_tokens));
    if (draft != nullptr) {
      score.guesses.push_back(draft->score.guesses[number]);
      score.tail_guesses.push_back(draft->score.tail_guesses[number]);
    }

    Job job = jobs_[number];
    job.max_tokens = text.max_tokens;
    core.forget();
    if (!std::ranges::equal(run(job, speculative), std::span(text.tokens).subspan(text.prompt_size))) {
      fail("a speculative reply differs from the one written before; run `brinco check`");
    }
    // Plain tokens all take the same time, so a few tell it. The prompt is in the cache by now.
    job.speculation.enabled = false;
    job.max_tokens = std::min(text.max_tokens, kPlainTokens + 1);
    run(job, plain);
  }
  core.forget();

  Scenario scene = evidence.scene(draft);
  scene.texts = texts;
  scene.score = draft == nullptr ? nullptr : &score;
  scene.own_time = true;
  const Tally predicted = simulate(scene);
  const Tally predicted_plain = simulate({.texts = texts, .target = scene.target, .own_time = true});
  Confirmation result{.requests = static_cast<int>(texts.size()),
                      .tokens = speculative.tokens + static_cast<int>(texts.size()),
                      .measured_speedup = plain.token_seconds() / speculative.token_seconds(),
                      .predicted_speedup = predicted_plain.token_seconds() / predicted.token_seconds(),
                      .measured_tokens_per_pass = speculative.tokens_per_pass(),
                      .predicted_tokens_per_pass = predicted.tokens_per_pass()};
  result.agrees = std::abs(std::log(result.measured_speedup / result.predicted_speedup)) <= std::log(kAgreement);
  return result;
}

}  // namespace brinco::plan
