#include "formats/gguf/families/decoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "base/math.h"
#include "formats/names.h"

namespace brinco::gguf {
namespace {

void translate_factors(Translation& t, const std::string& stored, const std::string& name, int count) {
  int i = 0;
  for (const float factor : t.take_values(stored, count)) {
    t.set(cat(name, ".", i), double{factor}, cat("value ", i, " of ", stored));
    ++i;
  }
}

void translate_rope_scaling(Translation& t, int rotated) {
  const std::string type_key = t.full_key("rope.scaling.type");
  const std::string factor_key = t.has_key("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  const std::string type = t.metadata().text(type_key, "linear");
  if (type == "longrope" || t.find("rope_factors_long.weight") != nullptr) {
    t.set("rope_scaling.rope_type", "longrope", type_key);
    translate_factors(t, "rope_factors_short.weight", "rope_scaling.short_factor", rotated / 2);
    translate_factors(t, "rope_factors_long.weight", "rope_scaling.long_factor", rotated / 2);
    t.count("rope.scaling.original_context_length");
    t.copy("rope.scaling.original_context_length", "original_max_position_embeddings");
    t.copy("rope.scaling.original_context_length", "rope_scaling.original_max_position_embeddings");
    t.copy("rope.scaling.attn_factor", "rope_scaling.attention_factor");
    return;
  }
  const double factor = type == "none" ? 0 : t.number(factor_key, 0);
  if (type != "yarn" || factor == 0) t.require_value("rope.scaling.attn_factor", 1);
  if (type != "none" && type != "linear" && type != "yarn") {
    t.refuse("rope.scaling.type", cat('"', excerpt(type), "\" is not supported; none, linear, yarn and longrope are"));
  }
  if (factor == 0) return;
  t.set("rope_scaling.rope_type", type, type_key);
  t.copy(factor_key, "rope_scaling.factor");
  if (type != "yarn") return;
  t.require_value("rope.scaling.yarn_ext_factor", 1);
  // This is transformers' mscale_all_dim. llama.cpp reads it for Mistral 3 alone, and takes mscale to be 1.
  if (const char* key = "rope.scaling.yarn_log_multiplier"; t.number(key, 0) != 0) {
    if (t.metadata().text("general.architecture") != "mistral3") t.require_value(key, 0);
    t.require_value("rope.scaling.attn_factor", 1);
    t.copy(key, "rope_scaling.mscale_all_dim");
    t.set("rope_scaling.mscale", 1.0);
  }
  t.copy("rope.scaling.original_context_length", "rope_scaling.original_max_position_embeddings");
  // llama.cpp multiplies YaRN's usual gain by attn_factor, and never reads yarn_attn_factor for these architectures.
  // The latter is passed on under a name that has no effect, so that the user can be told.
  if (const char* key = "rope.scaling.attn_factor"; t.number(key, 1) != 1) {
    const double usual_gain = factor > 1 ? 1 + 0.1 * log_f64(factor) : 1;
    t.set("rope_scaling.attention_factor", usual_gain * t.number(key), t.full_key(key));
  }
  t.copy("rope.scaling.yarn_attn_factor", "rope_scaling.attn_factor");
  t.copy("rope.scaling.yarn_truncate", "rope_scaling.truncate");
  t.copy("rope.scaling.yarn_beta_fast", "rope_scaling.beta_fast");
  t.copy("rope.scaling.yarn_beta_slow", "rope_scaling.beta_slow");
}

}  // namespace

void translate_embeddings(Translation& t, const std::string& name) {
  std::unique_ptr<const Tensor> table = t.take("token_embd.weight");
  t.set("vocab_size", static_cast<double>(table->shape[0]), "the row count of token_embd.weight");
  t.store_as(name + ".weight", std::move(table));
  // With this set, the loader uses a stored output layer only if it differs from the embedding.
  t.set("tie_word_embeddings", true);
  if (t.find("output.weight") != nullptr) t.rename("output", "lm_head");
}

int read_head_dim(const Translation& t) {
  const int default_dim = t.count("embedding_length") / t.count("attention.head_count");
  const int head_dim = t.count("attention.key_length", default_dim, kMaxHeadDim);
  t.require_value("attention.value_length", head_dim);
  return head_dim;
}

std::vector<float> read_by_layer(const Translation& t, const std::string& key) {
  const int layers = t.count("block_count", {}, kMaxLayers);
  const bool is_list = t.metadata().lists.contains(t.full_key(key));
  std::vector<float> values =
      is_list ? t.metadata().numbers(t.full_key(key)) : std::vector<float>(layers, static_cast<float>(t.number(key)));
  if (std::ssize(values) != layers) t.refuse(key, cat("must have an item for each of ", layers, " layers"));
  return values;
}

void translate_decoder_settings(Translation& t) {
  t.copy("block_count", "num_hidden_layers");
  t.copy("context_length", "max_position_embeddings");
  t.copy("feed_forward_length", "intermediate_size");
  t.copy("attention.head_count", "num_attention_heads");
  // A layer without attention has none. Any other difference between layers shows in the shapes of their tensors.
  const char* kv_key = t.has_key("attention.head_count_kv") ? "attention.head_count_kv" : "attention.head_count";
  t.set("num_key_value_heads", double{std::ranges::max(read_by_layer(t, kv_key))}, t.full_key(kv_key));
  // The key is required: llama.cpp has no default for it, and the families' defaults differ.
  t.number("attention.layer_norm_rms_epsilon");
  t.copy("attention.layer_norm_rms_epsilon", "rms_norm_eps");
  const int head_dim = read_head_dim(t);
  t.set("head_dim", static_cast<double>(head_dim), t.full_key("attention.key_length"));

  t.copy("rope.freq_base", "rope_theta");
  const int rotated = t.count("rope.dimension_count", head_dim, head_dim);
  if (rotated != head_dim) {
    // Rounded up, because the loader recovers the count by multiplying and rounding down.
    const double fraction = std::nextafter(static_cast<double>(rotated) / head_dim, 1.0);
    t.set("partial_rotary_factor", fraction, t.full_key("rope.dimension_count"));
  }
  translate_rope_scaling(t, rotated);
  // The file stores the result of Llama 3's rope scaling: a divisor for each frequency.
  if (const char* name = "rope_freqs.weight"; t.find(name) != nullptr) {
    translate_factors(t, name, "brinco.rope_divisors", rotated / 2);
  }
}

void translate_decoder(Translation& t, const std::function<void(const std::string&, const std::string&)>& layer) {
  translate_decoder_settings(t);
  translate_embeddings(t, "model.embed_tokens");
  for (int i = 0, layers = t.count("block_count", {}, kMaxLayers); i < layers; ++i) {
    layer(cat("blk.", i, "."), cat("model.layers.", i, "."));
  }
}

void translate_gated_mlp(Translation& t, const std::string& from, const std::string& to, bool bias) {
  for (const char* part : {"gate", "up", "down"})
    t.rename(cat(from, "ffn_", part), cat(to, "mlp.", part, "_proj"), bias);
}

void translate_experts(Translation& t, const std::string& from, const std::string& to, const char* router) {
  t.rename(from + "ffn_gate_inp", to + router);
  const auto move_part = [&](const char* part) {
    t.store_as(cat(to, "experts.", part, "_proj"), t.take(cat(from, "ffn_", part, "_exps.weight")));
  };
  // The converter joins the first two if it is given --fuse-gate-up-exps.
  if (t.find(from + "ffn_gate_up_exps.weight") != nullptr) {
    move_part("gate_up");
  } else {
    move_part("gate");
    move_part("up");
  }
  move_part("down");
}

void translate_expert_counts(Translation& t) {
  t.copy_count("expert_count", "num_local_experts");
  t.copy_count("expert_used_count", "num_experts_per_tok");
}

}  // namespace brinco::gguf
