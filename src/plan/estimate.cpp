#include "plan/estimate.h"

#include <algorithm>
#include <memory>

#include "api/device.h"
#include "base/fail.h"
#include "base/system.h"
#include "formats/config.h"
#include "formats/hub.h"
#include "plan/catalogue.h"
#include "plan/stopwatch.h"

namespace brinco::plan {
namespace {

namespace fs = std::filesystem;

constexpr int kBytesPerToken = 4;

// A model's files, as far as they are needed without running it.
class Outline {
 public:
  Outline(const std::string& name, const EngineOptions& engine) : engine_(engine) {
    const bool bare = is_config_only(name);
    path_ = bare ? fs::path(name) : locate_model(name, ModelFiles::kText, engine.on_download);
    const bool folder = fs::is_directory(path_);
    if (bare || folder) {
      config_ = read_config(folder ? path_ / "config.json" : path_);
    } else {
      gguf_ = std::make_unique<Checkpoint>(name, Checkpoint::Need::kWeights, engine.on_download);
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

std::vector<Text> invent_texts(const Options& options, const Outline& target, int context, Plan& plan) {
  std::optional<Checkpoint> tokenizer;
  try {
    tokenizer.emplace(target.path().string(), Checkpoint::Need::kText, options.engine.on_download);
  } catch (const Error&) {
    plan.notes.push_back(
        cat("No tokenizer could be read, so a prompt has a token for every ", kBytesPerToken, " bytes."));
  }
  std::vector<Text> texts;
  for (const auto& [prompt, origin] : options.prompts(!tokenizer || tokenizer->has_chat_template())) {
    const int size = std::max(1, tokenizer ? static_cast<int>(tokenizer->encode(prompt).size()) : guess_size(prompt));
    if (size + 2 > context)
      fail(origin, ": its ", size, " tokens leave no room for a reply in the context of ", context);
    Text& text = texts.emplace_back(
        invent_text(size, std::min(*options.request.max_tokens, context - size), static_cast<int>(texts.size())));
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
    here = probe_hardware(*backend, static_cast<DType>(format), SteadyClock());
    plan.machine = cat(processor_name(), ", ", backend->name());
  }
  return assume_hardware(options, here, plan);
}

Contender assume_draft(const DraftName& draft, const Outline& target, const Options& options) {
  const EngineOptions& engine = options.engine;
  Contender contender{.name = draft.name, .quant = engine.draft_quant, .fit = "assumed"};
  if (draft.name == "self") {
    contender.description = target.as(engine.draft_quant.empty() ? "q4_0" : engine.draft_quant);
    return contender;
  }
  const std::string location = draft.name == "auto" ? known_draft(target.config()) : draft.location;
  if (location.empty()) fail("no small model is known for ", engine.model);
  const Outline outline(location, engine);
  contender.description = outline.as(engine.draft_quant);
  if (engine.draft_quant.empty() && !contender.description.stored_quantised) contender.description = outline.as("q8_0");
  return contender;
}

}  // namespace

Hardware assume_hardware(const Options& options, Hardware here, Plan& plan) {
  plan.estimated = true;
  plan.bandwidth = options.bandwidth > 0 ? options.bandwidth : here.bandwidth;
  plan.compute = options.compute > 0 ? options.compute : here.compute;
  if (options.bandwidth > 0 || options.compute > 0) plan.machine = "assumed hardware";
  return {plan.bandwidth, plan.compute};
}

Evidence estimate(const Options& options, Plan& plan) {
  const Outline target(options.engine.model, options.engine);
  Evidence evidence{.target = target.as(options.engine.quant), .real = false};
  const int context = options.engine.context > 0 ? options.engine.context : evidence.target.shape.context;
  evidence.texts = invent_texts(options, target, context, plan);
  const Hardware hardware = find_hardware(options, evidence.target, plan);
  evidence.costs = ideal_costs(evidence.target, hardware);

  for (const DraftName& draft : expand_drafts(options.drafts, target.path())) {
    try {
      Contender& contender = evidence.drafts.emplace_back(assume_draft(draft, target, options));
      contender.costs = ideal_costs(contender.description, hardware);
      contender.score = assume_guesses(evidence.texts, *options.acceptance);
    } catch (const Error& error) {
      plan.unusable.push_back({draft.name, error.what()});
    }
  }
  const auto bytes_in = [&](const std::string& quant) { return target.as(quant).weight_bytes; };
  for (const std::string& quant :
       options.copies ? smaller_formats(evidence.target, bytes_in) : std::vector<std::string>()) {
    const Description format = target.as(quant);
    evidence.formats.push_back(
        {.name = "self", .quant = quant, .description = format, .costs = ideal_costs(format, hardware)});
  }
  if (const std::string known = known_draft(target.config()); options.drafts.empty() && !known.empty()) {
    plan.suggestions.push_back(known);
  }
  plan.notes.push_back(
      cat("No model was run. Costs follow from sizes and rates, every reply runs to its limit, every draft "
          "is right ",
          100 * *options.acceptance, "% of the time, and lookup is not counted."));
  return evidence;
}

}  // namespace brinco::plan
