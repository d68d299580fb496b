#include "check/check.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "api/memory_plan.h"
#include "base/fail.h"
#include "base/system.h"
#include "check/harness.h"
#include "check/rejection_rule.h"
#include "check/transcript.h"
#include "check/tree_drafter.h"
#include "draft/lookup_drafter.h"
#include "draft/model_drafter.h"

namespace brinco::check {
namespace {

// Cases are checked this many at a time, since their logits are held meanwhile. They also make one batch.
constexpr int kGroup = 4;

constexpr int kChunkRows = 7;
constexpr int kFewTokens = 3;       // for a run that is about how the prompt is read
constexpr int kMistakeEvery = 6;    // tokens of lookup's prediction
constexpr int kMostMoments = 16;    // for the rejection rule to choose from
constexpr int kLeadTokens = 8;      // of a Moment
constexpr int kBridgedTokens = 8;   // room for the draft's tokens, for each of the target's
constexpr double kFreeRows = 1e-3;  // a row cost at which every guess is checked

struct Case {
  std::string name;
  bool sampled = false;
  Job job;  // its tenant is its own, so it finds its own prompt in the cache and no other
  Transcript plain;
};

// One way to answer the cases.
struct Recipe {
  std::string name;
  bool model = false;  // the drafters; lookup stands in if there is no draft model
  bool lookup = false;
  bool tree = false;
  bool predicts = false;  // whether lookup is given the plain reply, with mistakes
  int chain = 0;
  bool rejection = false;  // then for the greedy cases only
  bool cold = false;       // whether the prompt is read again
  bool chunked = false;
  bool together = false;
  bool brief = false;  // kFewTokens of each reply

  bool speculates() const { return model || lookup || tree; }
};

std::vector<Recipe> recipes(const Subject& subject, const Options& options) {
  std::vector<Recipe> list = {
      {.name = "cached prompts", .brief = true},
      {.name = cat("chain of ", options.chain), .model = true, .predicts = true, .chain = options.chain},
      {.name = "controller", .model = true, .lookup = true},
      {.name = "lookup", .lookup = true, .predicts = true},
      {.name = "trees", .tree = true},
      {.name = "rejection rule, greedy", .model = true, .predicts = true, .chain = 1, .rejection = true},
      {.name = "batched with guesses", .model = true, .tree = true, .together = true},
      {.name = "batched", .cold = true, .together = true},
      {.name = "chunked prompts", .cold = true, .chunked = true, .brief = true}};
  // Without a draft model, the lookup run is the controller's.
  if (!subject.draft) std::erase_if(list, [](const Recipe& recipe) { return recipe.name == "controller"; });
  return list;
}

// Passes a model's work on, and remembers where the last logits are.
class WatchedModel final : public Model {
 public:
  explicit WatchedModel(std::unique_ptr<Model> model) : model_(std::move(model)) {}

  const ModelShape& shape() const override { return model_->shape(); }

  Rows forward(const ForwardPass& pass) const override {
    const Rows logits = model_->forward(pass);
    if (logits.count > 0) last_ = logits.from(logits.count - 1);
    return logits;
  }

  void encode(const ForwardPass& pass, const Source& source, Batch& slice) const override {
    model_->encode(pass, source, slice);
  }

  // Empty if there have been none since the last call.
  std::optional<Rows> take_last() { return std::exchange(last_, std::nullopt); }

 private:
  std::unique_ptr<Model> model_;
  mutable std::optional<Rows> last_;
};

// The models on one platform.
struct Loaded {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  std::optional<Runner> runner;
  std::optional<WatchedModel> draft;
  std::optional<Runner> draft_runner;
};

// A Run in the making.
struct Tally {
  Run run;
  bool speculates = false;
  int cached_tokens = 0;
  int most_running = 0;
  std::optional<std::string> error;

  void add(const Case& one, const Transcript& actual, int length);
  Run finish() const;
};

void Tally::add(const Case& one, const Transcript& actual, int length) {
  const auto compared = static_cast<int>(actual.tokens.size());
  run.tokens += compared;
  run.drafted += actual.result.stats.drafted;
  run.accepted += actual.result.stats.accepted;
  cached_tokens += actual.result.stats.cached_tokens;
  if (run.note.empty()) run.note = actual.result.fallback;
  if (actual.error && !error) error = cat(one.name, ": ", *actual.error);
  if (run.difference) return;
  run.difference = first_difference(one.plain, actual, actual.error ? std::min(length, compared) : length);
  if (!run.difference) return;
  run.difference->prompt = one.name;
  run.difference->sampled = one.sampled;
}

Run Tally::finish() const {
  Run finished = run;
  if (speculates && run.drafted == 0) finished.outcome = Outcome::kNoGuesses;
  if (error) finished.outcome = Outcome::kError;
  if (run.difference) finished.outcome = Outcome::kDifferent;
  finished.note = error.value_or(run.note);
  return finished;
}

class Checker {
 public:
  Checker(const Subject& subject, const Options& options);
  Report run();

 private:
  void check_at_home();
  void check_elsewhere(const Platform& platform);
  Run finish(const Recipe& recipe, const Tally& tally) const;

  Case make_case(int number);
  void require_memory(const Backend& backend) const;
  void validate(Loaded& loaded);
  void load(Loaded& loaded, bool with_draft) const;
  void record(Loaded& loaded, Case& one) const;
  void record_probe(Loaded& loaded);
  void answer(Loaded& loaded, const Recipe& recipe, std::span<const Case> cases, Tally& tally);
  Drafters make_drafters(Loaded& loaded, const Recipe& recipe) const;
  Job make_job(const Case& one, const Recipe& recipe);
  void watch(Loaded& loaded, Harness& harness, const Case& one, const Transcript& actual);
  int pages(int tokens_per_token) const;

  void progress(const std::string& step) const {
    if (options_.on_progress) options_.on_progress(step);
  }

  const Subject& subject_;
  const Options& options_;
  int cases_;
  int context_ = 0;  // what the longest case needs
  std::uint64_t tenants_ = 0;
  Case first_;                 // what the other platforms answer,
  std::optional<Case> probe_;  // or the slow ones, if that is too much for them
  std::vector<Moment> moments_;
  Report report_;
};

Checker::Checker(const Subject& subject, const Options& options)
    : subject_(subject), options_(options), cases_(std::max<int>(2, std::ssize(options.prompts))) {
  if (options.prompts.empty()) throw InvalidArgument("prompts", "there are none");
  if (options.reply_tokens < kFewestReplyTokens) {
    throw InvalidArgument("max_tokens", cat("must be at least ", kFewestReplyTokens));
  }
  options.sampling.validate(subject.target.about.shape.vocab);
  for (const NamedPrompt& prompt : options.prompts) {
    const auto needed = std::min<std::size_t>(subject.context, prompt.tokens.size() + options.reply_tokens);
    context_ = std::max(context_, static_cast<int>(needed));
    report_.prompt_digest = fold(report_.prompt_digest, prompt.tokens);
  }
  report_.digest = report_.prompt_digest;
}

Report Checker::run() {
  check_at_home();
  for (Run& run : test_rejection_rule(subject_, options_, moments_)) report_.runs.push_back(std::move(run));
  for (const Platform& platform : subject_.others) check_elsewhere(platform);

  const auto any = [&](Outcome outcome) { return std::ranges::count(report_.runs, outcome, &Run::outcome) > 0; };
  report_.verdict = any(Outcome::kNoGuesses) ? Verdict::kIncomplete : Verdict::kPassed;
  if (any(Outcome::kDifferent) || any(Outcome::kError)) report_.verdict = Verdict::kFailed;
  return std::move(report_);
}

void Checker::check_at_home() {
  Loaded loaded{subject_.home.make()};
  report_.backend = loaded.backend->name();
  require_memory(*loaded.backend);
  progress("loading");
  load(loaded, subject_.draft.has_value());
  validate(loaded);

  const std::vector<Recipe> list = recipes(subject_, options_);
  std::vector<Tally> tallies(list.size());
  for (int first = 0; first < cases_; first += kGroup) {
    const int end = std::min(first + kGroup, cases_);
    const std::string part = cases_ > kGroup ? cat(" (prompts ", first + 1, " to ", end, " of ", cases_, ")") : "";
    progress("plain" + part);
    std::vector<Case> group;
    for (int number = first; number < end; ++number) {
      Case& one = group.emplace_back(make_case(number));
      record(loaded, one);
      report_.digest = fold(report_.digest, one.plain);
      report_.tokens += static_cast<int>(one.plain.tokens.size());
      ++report_.replies;
    }
    for (std::size_t i = 0; i < list.size(); ++i) {
      progress(list[i].name + part);
      answer(loaded, list[i], group, tallies[i]);
    }
    if (first == 0) first_ = std::move(group.front());
  }
  for (std::size_t i = 0; i < list.size(); ++i) report_.runs.push_back(finish(list[i], tallies[i]));
  record_probe(loaded);
}

// A run that did not get to do what it is named for must not read as if it had.
Run Checker::finish(const Recipe& recipe, const Tally& tally) const {
  Run run = tally.finish();
  run.name = recipe.name;
  if (run.outcome != Outcome::kSame) return run;
  const auto is_cut = [](const NamedPrompt& prompt) { return prompt.tokens.size() > kChunkRows; };
  const char* lack = nullptr;
  if (recipe.chunked && std::ranges::none_of(options_.prompts, is_cut)) lack = "no prompt is longer than a chunk";
  if (recipe.together && tally.most_running < 2) lack = "the replies are too short to overlap";
  if (!recipe.cold && !recipe.speculates() && tally.cached_tokens == 0) lack = "no prompt is long enough to reuse";
  return lack == nullptr ? run : Run{.name = recipe.name, .outcome = Outcome::kSkipped, .note = lack};
}

void Checker::check_elsewhere(const Platform& platform) {
  if (!platform.make) {
    report_.runs.push_back({.name = platform.name, .outcome = Outcome::kSkipped, .note = platform.why_left_out});
    return;
  }
  progress(platform.name);
  Tally tally{{platform.name}};
  try {
    Loaded loaded{platform.make()};
    load(loaded, false);
    if (platform.slow && probe_) {
      answer(loaded, {}, {&*probe_, 1}, tally);
    } else {
      answer(loaded, {.brief = true}, {&first_, 1}, tally);
      answer(loaded, {.tree = true}, {&first_, 1}, tally);
    }
  } catch (const Error& error) {
    tally.error = error.what();
  }
  report_.runs.push_back(tally.finish());
}

Case Checker::make_case(int number) {
  const NamedPrompt& prompt = options_.prompts[number % options_.prompts.size()];
  Case one{prompt.name, number % 2 == 1, {.prompt = prompt.tokens, .max_tokens = options_.reply_tokens}};
  if (one.sampled) one.job.sampling = options_.sampling;
  one.job.tenant = ++tenants_;
  return one;
}

// For a group's cases with their guesses.
int Checker::pages(int tokens_per_token) const {
  return std::min(cases_, kGroup) * (ceil_div(context_ + ModelDrafter::kRoundRows, kPageTokens) + 2) * tokens_per_token;
}

void Checker::require_memory(const Backend& backend) const {
  const auto bytes = [](const Description& about, int held_pages) {
    return about.weight_bytes + about.kv_bytes_per_token * kPageTokens * held_pages;
  };
  // The target's cache has the plain replies beside the run at hand, and the chunked run has a cache of its own.
  std::size_t models = bytes(subject_.target.about, 2 * pages(1) + ceil_div(context_, kPageTokens));
  if (subject_.draft) models += bytes(subject_.draft->about, pages(1));
  const std::size_t logits = sizeof(float) * subject_.target.about.shape.vocab * (2 * std::min(cases_, kGroup) + 1) *
                             std::min(options_.reply_tokens, context_);
  const auto require = [](std::size_t needed, std::size_t available, const char* what) {
    if (needed <= available) return;
    fail("not enough memory: ", available / 1'000'000, " MB is available, but ", what, " need ", needed / 1'000'000,
         " MB");
  };
  const std::optional<std::size_t> device = backend.device_memory();
  require(models, device.value_or(available_memory()), "the weights and caches");
  require(logits, available_memory() - (device ? 0 : std::min(models, available_memory())), "the replies' logits");
}

void Checker::load(Loaded& loaded, bool with_draft) const {
  const auto sized = [](const Loadable& model, int count) {
    return RunnerOptions{model.about.kv_type, count, count, kMaxRows};
  };
  loaded.model = subject_.target.load(*loaded.backend);
  loaded.runner.emplace(*loaded.backend, *loaded.model, sized(subject_.target, 2 * pages(1)));
  if (!with_draft) return;
  loaded.draft.emplace(subject_.draft->load(*loaded.backend));
  RunnerOptions options = sized(*subject_.draft, pages(subject_.bridged ? kBridgedTokens : 1));
  options.idle_pages = pages(1);
  loaded.draft_runner.emplace(*loaded.backend, *loaded.draft, options);
}

// A prompt that cannot run is refused now, not after the ones before it have been checked.
void Checker::validate(Loaded& loaded) {
  Harness harness(*loaded.runner, *subject_.vocabulary, context_);
  for (int number = 0; number < cases_; ++number) {
    const Case one = make_case(number);
    try {
      harness.core().validate(one.job);
    } catch (const InvalidArgument& error) {
      fail(one.name, ": ", error.reason());
    }
  }
}

void Checker::record(Loaded& loaded, Case& one) const {
  Harness harness(*loaded.runner, *subject_.vocabulary, context_);
  harness.core().submit(one.job, one.plain);
  harness.finish();
  if (one.plain.error) fail(one.name, ": ", *one.plain.error);
}

// The start of the first prompt, in one pass, and a few passes of one row.
void Checker::record_probe(Loaded& loaded) {
  const std::size_t full_rows = first_.job.prompt.size() + 3 * first_.plain.tokens.size();
  const double affordable = kSlowWork / static_cast<double>(std::max<std::size_t>(1, subject_.target.about.parameters));
  if (affordable >= static_cast<double>(full_rows)) return;
  const int rows = std::max(kFewestSlowRows, static_cast<int>(affordable));
  Case& probe = probe_.emplace(make_case(0));
  const int kept = std::min<int>(2 * rows / 3, std::ssize(probe.job.prompt));
  probe.name = cat("the first ", kept, " tokens of ", probe.name);
  probe.job.prompt.resize(kept);
  probe.job.max_tokens = std::min(rows - kept + 1, options_.reply_tokens);
  record(loaded, probe);
}

Drafters Checker::make_drafters(Loaded& loaded, const Recipe& recipe) const {
  Drafters drafters;
  if (recipe.model && loaded.draft) drafters.push_back(subject_.make_drafter(*loaded.draft_runner));
  if (recipe.tree) drafters.push_back(make_tree_drafter(loaded.model->shape().vocab));
  if (recipe.lookup || (recipe.model && drafters.empty())) drafters.push_back(make_lookup_drafter());
  return drafters;
}

Job Checker::make_job(const Case& one, const Recipe& recipe) {
  Job job = one.job;
  job.speculation = {.draft_tokens = recipe.chain, .accept = recipe.rejection ? Accept::kRejection : Accept::kCoupled};
  if (recipe.brief) job.max_tokens = kFewTokens;
  if (recipe.cold) job.tenant = ++tenants_;
  if (recipe.tree || recipe.predicts) job.prediction = one.plain.tokens;
  for (std::size_t i = kMistakeEvery - 1; recipe.predicts && i < job.prediction.size(); i += kMistakeEvery) {
    job.prediction[i] = (job.prediction[i] + 1) % subject_.target.about.shape.vocab;
  }
  return job;
}

void Checker::answer(Loaded& loaded, const Recipe& recipe, std::span<const Case> cases, Tally& tally) {
  tally.speculates = tally.speculates || recipe.speculates();
  // A runner of few rows, since the engine's own chunks do not reach an encoder.
  std::optional<Runner> narrow;
  if (recipe.chunked) {
    const RunnerOptions options{subject_.target.about.kv_type, ceil_div(context_, kPageTokens) + 2, 0, kChunkRows};
    narrow.emplace(*loaded.backend, *loaded.model, options);
  }
  std::deque<Transcript> replies;
  std::vector<const Case*> asked;
  Harness harness(narrow ? *narrow : *loaded.runner, *subject_.vocabulary, context_, make_drafters(loaded, recipe),
                  recipe.tree && !recipe.model ? kFreeRows : Harness::kUsualRowCost);
  try {
    for (const Case& one : cases) {
      if (recipe.rejection && one.sampled) continue;
      asked.push_back(&one);
      harness.core().submit(make_job(one, recipe), replies.emplace_back());
      if (recipe.rejection && report_.replies <= kGroup && asked.size() == 1) watch(loaded, harness, one, replies[0]);
      // In a batch, one arrives with each step, so that prompts and replies share passes.
      recipe.together ? void(harness.step()) : harness.finish();
    }
    harness.finish();
  } catch (const Error& error) {
    tally.error = tally.error.value_or(error.what());
    return;
  }
  tally.most_running = std::max(tally.most_running, harness.most_running());
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const auto length = static_cast<int>(asked[i]->plain.tokens.size());
    tally.add(*asked[i], replies[i], recipe.brief ? std::min(length, kFewTokens) : length);
  }
}

// With a chain of one, the draft model's last logits of a step are for the first token that the step gives.
void Checker::watch(Loaded& loaded, Harness& harness, const Case& one, const Transcript& actual) {
  std::vector<Token> text = one.job.prompt;
  text.insert(text.end(), one.plain.tokens.begin(), one.plain.tokens.end());
  if (loaded.draft) loaded.draft->take_last();
  while (moments_.size() < kMostMoments) {
    const std::size_t position = actual.tokens.size();
    if (position >= one.plain.tokens.size() || !harness.step()) return;
    const std::optional<Rows> guessed = loaded.draft ? loaded.draft->take_last() : std::nullopt;
    if (actual.tokens.size() == position || (loaded.draft && !guessed)) continue;
    const auto before = std::span(text).first(one.job.prompt.size() + position);
    const auto lead = before.last(std::min<std::size_t>(before.size(), kLeadTokens));
    const std::span<const float> draft = guessed ? loaded.backend->read(*guessed, 0) : std::span<const float>();
    moments_.push_back({static_cast<int>(position),
                        {lead.begin(), lead.end()},
                        one.plain.rows[position],
                        {draft.begin(), draft.end()}});
  }
}

}  // namespace

Report run_check(const Subject& subject, const Options& options) { return Checker(subject, options).run(); }

}  // namespace brinco::check
