#include "plan/estimate.h"

#include <algorithm>
#include <memory>

#include "api/device.h"
#include "base/fail.h"
#include "base/system.h"
#include "formats/config.h"
#include "formats/hub.h"
#include "model/families.h"
#include "plan/catalogue.h"
#include "plan/stopwatch.h"

namespace brinco::plan {
namespace {

namespace fs = std::filesystem;

constexpr int kUsualContext = 4096;
constexpr int kBytesPerToken = 4;

// The first of the keys that the config has.
int count_of(const ConfigValues& config, std::initializer_list<const char*> keys, std::optional<int> fallback = {}) {
  for (const char* key : keys) {
    if (config.has(key)) return config.count(key);
  }
  return config.count(*keys.begin(), fallback);
}

ModelShape shape_of(const ConfigValues& config, const std::string& family) {
  ModelShape shape;
  shape.layers = count_of(config, {"num_hidden_layers", "n_layer", "num_decoder_layers", "num_layers"});
  shape.width = count_of(config, {"hidden_size", "n_embd", "d_model"});
  shape.feed_forward = count_of(config, {"intermediate_size", "n_inner", "d_ff"}, 4 * shape.width);
  shape.heads = count_of(config, {"num_attention_heads", "n_head", "num_heads"});
  shape.kv_heads = count_of(config, {"num_key_value_heads"}, shape.heads);
  shape.head_dim = count_of(config, {"head_dim", "d_kv"}, ceil_div(shape.width, shape.heads));
  shape.vocab = count_of(config, {"vocab_size"});
  shape.context =
      family == "t5" ? kUsualContext : count_of(config, {"max_position_embeddings", "n_positions"}, kUsualContext);
  shape.encoder_layers = family == "t5" ? count_of(config, {"num_layers"}) : 0;
  shape.overflows_f16 = family == "t5";
  if (static_cast<double>(shape.heads + 2 * shape.kv_heads) * shape.head_dim > 1 << 24 || shape.layers > 1 << 12) {
    fail(config.origin, ": its heads or layers are too many for any model");
  }
  return shape;
}

double parameters_of(const ConfigValues& config, const std::string& family, const ModelShape& shape) {
  const bool gated = family == "t5" ? config.text("feed_forward_proj", "relu").starts_with("gated") : family != "gpt2";
  const bool tied =
      config.flag("tie_word_embeddings", family == "gpt2" || family == "t5" || family.starts_with("gemma"));
  const double width = shape.width;
  const double attention = 2 * width * (shape.heads + shape.kv_heads) * shape.head_dim;
  const double layer = attention + (gated ? 3 : 2) * width * shape.feed_forward;
  const double cross = shape.has_encoder() ? shape.layers * attention : 0;
  const double positions = family == "gpt2" ? width * shape.context : 0;
  return (shape.layers + shape.encoder_layers) * layer + cross + positions + (tied ? 1 : 2) * width * shape.vocab;
}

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

Description describe_config(const ConfigValues& file, const std::string& quant, const std::string& kv) {
  const std::string family = file.text("model_type");
  const ConfigValues config = text_config(file);
  for (const char* key : {"num_local_experts", "num_experts", "n_routed_experts"}) {
    if (config.number(key, 0) > 1) config.refuse(key, "models with experts are not supported");
  }
  const ModelShape shape = shape_of(config, family);
  const std::string dtype = file.text("dtype", file.text("torch_dtype", "float32"));
  const DType stored = dtype == "float32" ? DType::kF32 : (dtype == "float16" ? DType::kF16 : DType::kBF16);
  const std::optional<DType> conversion = weight_format(quant, "quant");
  const auto parameters = static_cast<std::size_t>(std::min(parameters_of(config, family, shape), 1e15));
  const DType kv_type = kv_format(kv).value_or(shape.overflows_f16 ? DType::kF32 : DType::kF16);
  return {.family = family,
          .shape = shape,
          .stored_format = dtype_name(stored),
          .run_format = dtype_name(conversion.value_or(stored)),
          .conversion = conversion,
          .parameters = parameters,
          .weight_bytes = std::max<std::size_t>(1, stored_bytes(conversion.value_or(stored), parameters)),
          .kv_type = kv_type,
          .kv_bytes_per_token = kv_shape(shape, kv_type).bytes_per_token()};
}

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
