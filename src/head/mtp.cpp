// Qwen's head for multi-token prediction: one more layer of the model's own kind, over its final state.
#include "base/fail.h"
#include "head/chain_head.h"
#include "model/families.h"
#include "model/qwen3_5.h"

namespace brinco {
namespace {

struct MtpNames {
  std::string root;
  std::string layer;
  const char* join = "fc";
  const char* embedding_norm = "pre_fc_norm_embedding";
  const char* state_norm = "pre_fc_norm_hidden";
  const char* final_norm = "norm";
};

MtpNames find_mtp_names(const ConfigValues& file, const Weights& weights) {
  if (file.has("speculators_model_type")) {
    return {"mtp_layers.0.", "mtp_layers.0.", "input_proj", "token_layernorm", "hidden_layernorm", "final_layernorm"};
  }
  const std::string root = weights.has("model.mtp.fc.weight") ? "model.mtp." : "mtp.";
  if (weights.has(root + "layers.1.input_layernorm.weight")) {
    fail(file.origin, ": an MTP head of more than one layer is not supported");
  }
  return {root, root + "layers.0."};
}

}  // namespace

bool is_mtp_family(const ConfigValues& config) {
  const std::string type = config.text("model_type", "");
  return type.starts_with("qwen3_5") || type == "qwen3_next";
}

std::unique_ptr<Head> load_mtp(const ConfigValues& file, Weights& weights, const HeadTarget& target) {
  const ConfigValues config = layer_config(file);
  if (!is_mtp_family(config)) config.refuse("model_type", "must be Qwen3.5's or Qwen3-Next's in an MTP head");
  const ConfigValues sizes = text_config(config);
  const int width = target.shape.width;
  require_target(file, "width", sizes.count("hidden_size"), width);
  require_target(file, "vocabulary", sizes.count("vocab_size"), target.shape.vocab);
  require_target(file, "number of layers", sizes.count("num_hidden_layers"), target.shape.layers);

  const MtpNames names = find_mtp_names(file, weights);
  const TensorScope root = qwen3_5_scope(config, weights, names.root);
  ChainHeadSpec head{.width = width, .taps = {kFinalStateTap}, .windows = {0}, .passes_normalised = true};
  head.embedding.matrix = target.matrices.embedding;
  head.embedding_norm = root.rms_norm(names.embedding_norm, width);
  head.state_norm = root.rms_norm(names.state_norm, width);
  head.join = root.linear({{names.join, width}}, 2 * width);
  head.stack.layers.push_back(
      load_qwen3_5_attention_layer(config, qwen3_5_scope(config, weights, names.layer), head.ropes));
  head.stack.final_norm = root.rms_norm(names.final_norm, width);
  head.output = output_of(target);
  return make_chain_head(target.shape, std::move(head));
}

}  // namespace brinco
