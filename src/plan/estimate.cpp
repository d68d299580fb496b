#include "plan/estimate.h"

#include <algorithm>
#include <memory>

#include "api/device.h"
#include "base/fail.h"
#include "base/system.h"
#include "formats/config.h"
#include "formats/hub.h"
#include "plan/catalogue.h"

namespace brinco::plan {
namespace {

namespace fs = std::filesystem;

constexpr int kBytesPerToken = 4;

// A model's files, as far as they are needed without running it.
class UnloadedModel {
 public:
  UnloadedModel(const std::string& name, const EngineOptions& engine) : engine_(engine) {
    const bool bare = is_config_only(name);
    path_ = bare ? fs::path(name) : locate_model(name, ModelFiles::kText, hub_callbacks(engine));
    const bool folder = fs::is_directory(path_);
    if (bare || folder) {
      config_ = read_config(folder ? path_ / "config.json" : path_);
    } else {
      gguf_ = std::make_unique<Checkpoint>(name, Checkpoint::Need::kWeights, hub_callbacks(engine));
      config_ = gguf_->config();
    }
  }

  const fs::path& path() const { return path_; }
  const ConfigValues& config() const { return config_; }

  Description as(const std::string& quant) const {
    return gguf_ ? describe(*gguf_, quant, engine_.kv, engine_.context) : describe_config(config_, quant, engine_.kv);
  }

 private:
  const EngineOptions& engine_;
  fs::path path_;
  ConfigValues config_;
  std::unique_ptr<Checkpoint> gguf_;
};

int guess_size(const Prompt& prompt) {
  if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt)) return static_cast<int>(tokens->size());
  std::size_t bytes = 0;
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    bytes = text->size();
  } else {
    const auto* chat = std::get_if<Chat>(&prompt);
    for (const Message& message : chat ? chat->messages : std::get<std::vector<Message>>(prompt)) {
      bytes += message.content.size();
    }
  }
  return static_cast<int>(bytes / kBytesPerToken);
}

std::vector<sim::Text> invent_texts(const Options& options, const UnloadedModel& target, int context, Plan& plan) {
  std::optional<Checkpoint> tokenizer;
  try {
    tokenizer.emplace(target.path().string(), Checkpoint::Need::kText, hub_callbacks(options.engine),
                      options.engine.chat_template);
  } catch (const Error&) {
    if (!options.engine.chat_template.empty()) throw;
    plan.notes.push_back(
        cat("No tokenizer could be read, so a prompt has a token for every ", kBytesPerToken, " bytes."));
  }
  std::vector<sim::Text> texts;
  for (const auto& [prompt, origin] : options.prompts(!tokenizer || tokenizer->has_chat_template())) {
    const int size = std::max(1, tokenizer ? static_cast<int>(tokenizer->encode(prompt).size()) : guess_size(prompt));
    if (size + 2 > context)
      fail(origin, ": its ", size, " tokens leave no room for a reply in the context of ", context);
    sim::Text& text = texts.emplace_back(
        sim::invent_text(size, std::min(*options.request.max_tokens, context - size), static_cast<int>(texts.size())));
    text.sampling.temperature = options.request.sampling.temperature.value_or(0);
  }
  if (texts.empty()) throw InvalidArgument("prompts", "there are none");
  return texts;
}

Hardware find_hardware(const Options& options, const Description& target, Plan& plan) {
  Hardware here;
  if (options.bandwidth == 0 || options.compute == 0) {
    options.on_progress({"timing this machine"});
    EngineOptions engine = options.engine;
    engine.draft_quant.clear();
    const std::unique_ptr<Backend> backend = make_backend(engine);
    int format = 0;
    while (target.run_format != kStoredTypes[format].name) ++format;
    here = measure_hardware(*backend, static_cast<DType>(format), SteadyClock());
    plan.machine = cat(processor_name(), ", ", backend->name());
  }
  return assume_hardware(options, here, plan);
}

CandidateModel assume_draft(const DraftName& draft, const UnloadedModel& target, const Options& options) {
  const EngineOptions& engine = options.engine;
  CandidateModel candidate{.name = draft.name, .quant = engine.draft_quant};
  if (candidate.is_copy()) {
    candidate.description = target.as(engine.draft_quant.empty() ? "q4_0" : engine.draft_quant);
    return candidate;
  }
  if (draft.name == "auto") fail("no small model is known for ", engine.model);
  const UnloadedModel model(draft.location, engine);
  candidate.description = model.as(engine.draft_quant);
  if (engine.draft_quant.empty() && !candidate.description.stored_quantised) candidate.description = model.as("q8_0");
  return candidate;
}

}  // namespace

Hardware assume_hardware(const Options& options, Hardware here, Plan& plan) {
  plan.estimated = true;
  plan.bandwidth = options.bandwidth > 0 ? options.bandwidth : here.bandwidth;
  plan.compute = options.compute > 0 ? options.compute : here.compute;
  if (options.bandwidth > 0 || options.compute > 0) plan.machine = "assumed hardware";
  return {plan.bandwidth, plan.compute};
}

ForecastInputs estimate_inputs(const Options& options, Plan& plan) {
  const UnloadedModel target(options.engine.model, options.engine);
  ForecastInputs inputs{.target = target.as(options.engine.quant), .recorded = false};
  const int context = options.engine.context > 0 ? options.engine.context : inputs.target.shape.context;
  inputs.texts = invent_texts(options, target, context, plan);
  const Hardware hardware = find_hardware(options, inputs.target, plan);
  inputs.costs = ideal_costs(size_of(inputs.target), hardware);

  for (const DraftName& draft : expand_drafts(options.drafts, target.path(), target.config())) {
    try {
      inputs.drafts.push_back(assume_draft(draft, target, options));
      inputs.drafts.back().score = sim::assume_guesses(inputs.texts, *options.acceptance);
    } catch (const Error& error) {
      plan.unusable.push_back({draft.name, error.what()});
    }
  }
  const auto describe_as = [&](const std::string& quant) { return target.as(quant); };
  for (const std::string& quant : smaller_formats(inputs.target, describe_as)) {
    if (options.copies) inputs.formats.push_back({"self", quant, target.as(quant)});
  }
  inputs.for_each_candidate([&](CandidateModel& one) { one.costs = ideal_costs(size_of(one.description), hardware); });
  if (const std::string known = known_draft(target.config()); options.drafts.empty() && !known.empty()) {
    plan.suggestions.push_back(known);
  }
  plan.notes.push_back(
      cat("No model was run. Costs follow from sizes and rates, every reply runs to its limit, every draft "
          "is right ",
          100 * *options.acceptance, "% of the time, and lookup is not counted."));
  return inputs;
}

}  // namespace brinco::plan
