#include "api/head_pairing.h"

#include "api/pairing.h"
#include "base/fail.h"
#include "base/head_kind.h"
#include "formats/config.h"
#include "formats/gguf/model.h"
#include "formats/safetensors.h"
#include "formats/scaled_tensors.h"
#include "head/heads.h"
#include "model/families.h"

namespace brinco {
namespace {

// Nothing if the files are a model's.
std::optional<HeadPairing> open_head_files(const std::string& name, const EngineOptions& options) {
  namespace fs = std::filesystem;
  const fs::path path = locate_model(name, ModelFiles::kAll, hub_callbacks(options));
  HeadPairing head{.info = {.name = name, .path = path.string()}};
  std::error_code absent;
  if (!fs::is_directory(path, absent)) {
    gguf::Model file = gguf::open_model(path, /*weights=*/true);
    head.config = std::move(file.config);
    head.tensors = std::move(file.tensors);
  } else if (fs::exists(path / "config.json", absent)) {
    head.config = read_config(path / "config.json");
  }
  head.info.kind = head_kind(head.config);
  if (head.info.kind.empty()) return std::nullopt;
  if (head.tensors) return head;
  if (!has_safetensors(path) && fs::exists(path / kPickleFile, absent)) {
    fail((path / kPickleFile).string(), ": PyTorch pickles are not supported; ", kPickleAdvice);
  }
  head.tensors = join_scales(open_safetensors(path), head.config);
  return head;
}

// As for a draft model, float weights become q8_0 unless a format is asked for.
void describe_head(HeadPairing& pairing, const Description& target, const std::string& quant) {
  std::optional<DType> format = weight_format(quant, "draft_quant");
  std::unique_ptr<Head> head;
  const auto count_weights = [&] {
    Weights weights(*pairing.tensors, nullptr, format);
    head = load_head(pairing.config, weights, {target.shape});
    return weights.totals();
  };
  WeightTotals totals = count_weights();
  if (!format && !is_quantised(totals.stored)) {
    format = DType::kQ8_0;
    totals = count_weights();
  }

  Description& both = pairing.with_target = target;
  both.shape = shape_with_head(target.shape, *head);
  both.weight_bytes += totals.bytes;
  both.kv_bytes_per_token = both.shape.cache.bytes_per_token();
  pairing.info.description = describe_loaded(pairing.info.kind, head->shape(), totals, format);
  pairing.info.description.kv_bytes_per_token -= target.kv_bytes_per_token;  // its shape has the target's groups too
}

// The user did not ask for this head, so the model runs without one that cannot be loaded.
std::optional<HeadPairing> pair_with_own_head(const Checkpoint& target, const Description& about,
                                              const EngineOptions& options) {
  try {
    if (!has_own_head(target.config(), target.tensors())) return std::nullopt;
    HeadPairing head{.info = {"mtp", "MTP head", target.folder().string()},
                     .config = target.config(),
                     .tensors = {std::shared_ptr<void>(), &target.tensors()}};
    describe_head(head, about, options.draft_quant);
    return head;
  } catch (const Error& error) {
    if (options.on_notice) options.on_notice(cat("the model's MTP head is not used: ", error.what()));
    return std::nullopt;
  }
}

// Only for models that have no known_draft().
std::string known_head(const ConfigValues& target) {
  const ConfigValues sizes = text_config(target);
  const std::string type = target.text("model_type", "");
  const bool is_gemma4_e2b = (type == "gemma4" || type == "gemma4_text") && sizes.number("hidden_size", 0) == 1536 &&
                             sizes.number("vocab_size", 262144) == 262144;
  return is_gemma4_e2b ? "google/gemma-4-E2B-it-assistant" : "";
}

}  // namespace

std::unique_ptr<Model> HeadPairing::attach(std::unique_ptr<Model> target, const TensorStore& store,
                                           Backend& backend) const {
  Weights weights(store, &backend, info.description.conversion);
  std::unique_ptr<Head> head = load_head(config, weights, {target->shape(), target->token_matrices()});
  return attach_head(std::move(target), std::move(head));
}

std::string auto_draft(const Checkpoint& target) {
  if (has_own_head(target.config(), target.tensors())) return "";
  const std::string head = known_head(target.config());
  return head.empty() ? known_draft(target.config()) : head;
}

std::optional<HeadPairing> pair_with_head(const Checkpoint& target, const Description& about,
                                          const EngineOptions& options) {
  weight_format(options.draft_quant, "draft_quant");
  std::optional<HeadPairing> head;
  if (options.draft.empty() || options.draft == "auto") {
    head = pair_with_own_head(target, about, options);
  }
  const std::string name = options.draft == "auto" ? known_head(target.config()) : options.draft;
  if (!head && names_draft(name) && name != "self") {
    if (name != options.draft && options.on_notice) options.on_notice("drafting with " + name);
    head = open_head_files(name, options);
    if (head) describe_head(*head, about, options.draft_quant);
  }
  if (!head && !names_draft(options.draft) && !options.draft_quant.empty()) {
    throw InvalidArgument("draft_quant", "it needs a draft model");
  }
  return head;
}

}  // namespace brinco
