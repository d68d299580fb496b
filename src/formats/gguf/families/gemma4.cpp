#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "formats/gguf/families/decoder.h"
#include "formats/gguf/families/families.h"

namespace brinco::gguf {
namespace {

// The converter writes proportional rope as a divisor for each frequency: 1 for those that turn, and then 1e30.
void translate_ropes(Translation& t, int full_head_dim) {
  const std::vector<float> divisors = t.take_values("rope_freqs.weight", full_head_dim / 2);
  const auto still = std::ranges::find_if(divisors, [](float divisor) { return divisor != 1; });
  if (!std::all_of(still, divisors.end(), [](float divisor) { return divisor >= 1e20F; })) {
    fail(t.metadata().origin, ": tensor rope_freqs.weight must hold ones, and then only values of 1e20 or more");
  }
  // The loader recovers the count by multiplying and rounding down.
  const double turning = static_cast<double>(still - divisors.begin()) + 0.5;
  const std::string full = "rope_parameters.full_attention.";
  t.set(full + "rope_type", "proportional");
  t.set(full + "partial_rotary_factor", std::min(1.0, 2 * turning / full_head_dim));
  t.copy("rope.freq_base", full + "rope_theta");
  t.copy("rope.freq_base_swa", "rope_parameters.sliding_attention.rope_theta");
  t.require_value("rope.dimension_count", full_head_dim);
  t.require_value("rope.scaling.factor", 1);
}

// Returns whether each layer slides.
std::vector<float> translate_heads(Translation& t, int layers) {
  const int full_head_dim = read_head_dim(t);
  const int sliding_head_dim = t.count("attention.key_length_swa");
  for (const char* key : {"attention.value_length_swa", "rope.dimension_count_swa"})
    t.require_value(key, sliding_head_dim);
  translate_ropes(t, full_head_dim);
  const std::string pattern = "attention.sliding_window_pattern";
  std::vector<float> slides = read_by_layer(t, pattern);
  if (slides.back() != 0) t.refuse(pattern, "must end with a layer that has no window");
  const std::vector<float> kv_heads = read_by_layer(t, "attention.head_count_kv");
  t.set("num_key_value_heads", 1.0);  // each layer replaces it
  for (int i = 0; i < layers; ++i) {
    const std::string layer = cat("per_layer_config.", i, ".");
    t.set(cat("layer_types.", i), slides[i] != 0 ? "sliding_attention" : "full_attention");
    t.set(layer + "head_dim", static_cast<double>(slides[i] != 0 ? sliding_head_dim : full_head_dim),
          t.full_key(slides[i] != 0 ? "attention.key_length_swa" : "attention.key_length"));
    t.set(layer + "num_key_value_heads", double{kv_heads[i]}, t.full_key("attention.head_count_kv"));
  }
  return slides;
}

// Only a list can say that the last layers are twice as wide. The loader checks the layers between by their shapes.
void translate_mlp_widths(Translation& t) {
  const std::vector<float> widths = read_by_layer(t, "feed_forward_length");
  t.set("intermediate_size", double{widths.front()}, t.full_key("feed_forward_length"));
  t.set("use_double_wide_mlp", widths.back() != widths.front());
}

void translate_attention(Translation& t, const std::string& from, const std::string& to, bool shares,
                         bool keys_as_values) {
  t.rename(from + "attn_q", to + "q_proj");
  t.rename(from + "attn_q_norm", to + "q_norm");
  t.rename(from + "attn_output", to + "o_proj");
  if (shares) {
    // Google's checkpoints hold these even in the layers that share, where nothing reads them.
    for (const char* name : {"attn_k.weight", "attn_k_norm.weight", "attn_v.weight"}) {
      if (t.find(from + name) != nullptr) t.take(from + name);
    }
    return;
  }
  t.rename(from + "attn_k", to + "k_proj");
  t.rename(from + "attn_k_norm", to + "k_norm");
  if (!keys_as_values) t.rename(from + "attn_v", to + "v_proj");
}

void translate_per_layer_gate(Translation& t, const std::string& from, const std::string& to) {
  t.rename(from + "inp_gate", to + "per_layer_input_gate");
  t.rename(from + "proj", to + "per_layer_projection");
  t.rename(from + "post_norm", to + "post_per_layer_input_norm");
}

void translate_per_layer_embedding(Translation& t) {
  std::unique_ptr<const Tensor> table = t.take("per_layer_token_embd.weight");
  t.set("vocab_size_per_layer_input", static_cast<double>(table->shape[0]),
        "the row count of per_layer_token_embd.weight");
  t.store_as("model.embed_tokens_per_layer.weight", std::move(table));
  t.rename("per_layer_model_proj", "model.per_layer_model_projection");
  t.rename("per_layer_proj_norm", "model.per_layer_projection_norm");
}

void translate_gemma4_experts(Translation& t, const std::string& from, const std::string& to) {
  translate_experts(t, from, to, "router.proj");
  t.store_as(to + "router.scale", t.take(from + "ffn_gate_inp.scale"));
  t.store_as(to + "router.per_expert_scale", t.take(from + "ffn_down_exps.scale"));
  t.rename(from + "pre_ffw_norm_2", to + "pre_feedforward_layernorm_2");
  t.rename(from + "post_ffw_norm_1", to + "post_feedforward_layernorm_1");
  t.rename(from + "post_ffw_norm_2", to + "post_feedforward_layernorm_2");
}

}  // namespace

void translate_gemma4(Translation& t) {
  // These keys are required, so that the family's defaults never replace one.
  for (const auto& [key, name] : {std::pair("block_count", "num_hidden_layers"),
                                  {"context_length", "max_position_embeddings"},
                                  {"attention.head_count", "num_attention_heads"},
                                  {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
                                  {"attention.sliding_window", "sliding_window"},
                                  {"embedding_length_per_layer_input", "hidden_size_per_layer_input"}}) {
    t.number(key);
    t.copy(key, name);
  }
  t.copy("attention.shared_kv_layers", "num_kv_shared_layers");
  t.copy("expert_count", "num_experts");
  t.copy("expert_used_count", "top_k_experts");
  t.copy("expert_feed_forward_length", "moe_intermediate_size");
  if (t.number("final_logit_softcapping", 0) != 0) t.copy("final_logit_softcapping", "final_logit_softcapping");
  const int layers = t.count("block_count", {}, kMaxLayers);
  const std::vector<float> slides = translate_heads(t, layers);
  translate_mlp_widths(t);

  // As in llama.cpp, the tensors show whether keys serve as values, and whether there are experts.
  const auto first_full = std::ranges::find(slides, 0.0F) - slides.begin();
  const bool keys_as_values = t.find(cat("blk.", first_full, ".attn_v.weight")) == nullptr;
  const bool has_experts = t.find("blk.0.ffn_gate_inp.weight") != nullptr;
  const bool has_layer_inputs = t.number("embedding_length_per_layer_input") != 0;
  t.set("attention_k_eq_v", keys_as_values);
  t.set("enable_moe_block", has_experts);

  translate_embeddings(t, "model.embed_tokens");
  if (has_layer_inputs) translate_per_layer_embedding(t);
  for (int i = 0; i < layers; ++i) {
    const std::string from = cat("blk.", i, ".");
    const std::string to = cat("model.layers.", i, ".");
    const bool shares = i >= layers - t.number("attention.shared_kv_layers", 0);
    t.rename(from + "attn_norm", to + "input_layernorm");
    translate_attention(t, from, to + "self_attn.", shares, keys_as_values && slides[i] == 0);
    t.rename(from + "post_attention_norm", to + "post_attention_layernorm");
    t.rename(from + "ffn_norm", to + "pre_feedforward_layernorm");
    translate_gated_mlp(t, from, to, false);
    t.rename(from + "post_ffw_norm", to + "post_feedforward_layernorm");
    if (has_experts) translate_gemma4_experts(t, from, to);
    if (has_layer_inputs) translate_per_layer_gate(t, from, to);
    t.store_as(to + "layer_scalar", t.take(from + "layer_output_scale.weight"));
  }
  t.rename("output_norm", "model.norm");
}

}  // namespace brinco::gguf
