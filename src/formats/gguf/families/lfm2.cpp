#include <algorithm>

#include "base/fail.h"
#include "base/tensor_views.h"
#include "formats/gguf/families/decoder.h"
#include "formats/gguf/families/families.h"

namespace brinco::gguf {
namespace {

void translate_lfm2_mixer(Translation& t, const std::string& from, const std::string& to, bool convolves) {
  t.rename(from + "attn_norm", to + "operator_norm");
  if (convolves) {
    t.store_as(to + "conv.conv.weight", unsqueeze(t.take(from + "shortconv.conv.weight"), 3));
    for (const char* part : {"in_proj", "out_proj"}) t.rename(cat(from, "shortconv.", part), cat(to, "conv.", part));
    return;
  }
  const std::string attention = to + "self_attn.";
  for (const char* part : {"q", "k", "v"}) t.rename(cat(from, "attn_", part), cat(attention, part, "_proj"));
  for (const char* part : {"q", "k"}) t.rename(cat(from, "attn_", part, "_norm"), cat(attention, part, "_layernorm"));
  t.rename(from + "attn_output", attention + "out_proj");
}

// A layer without KV heads has a convolution.
void translate_lfm2_layers(Translation& t, int dense_layers) {
  t.require_value("attention.sliding_window", 0);
  t.copy_count("shortconv.l_cache", "conv_L_cache");
  t.copy("attention.layer_norm_rms_epsilon", "norm_eps");
  t.set("block_auto_adjust_ff_dim", false);
  const std::vector<float> kv_heads = read_by_layer(t, "attention.head_count_kv");
  int layer = 0;
  translate_decoder(t, [&](const std::string& from, const std::string& to) {
    const std::string block = to + "feed_forward.";
    t.set(cat("layer_types.", layer), kv_heads[layer] == 0 ? "conv" : "full_attention");
    translate_lfm2_mixer(t, from, to, kv_heads[layer] == 0);
    t.rename(from + "ffn_norm", to + "ffn_norm");
    if (layer < dense_layers) {
      t.rename(from + "ffn_gate", block + "w1");
      t.rename(from + "ffn_up", block + "w3");
      t.rename(from + "ffn_down", block + "w2");
    } else {
      translate_experts(t, from, block, "gate");
      t.store_as(block + "expert_bias", t.take(from + "exp_probs_b.bias"));
    }
    ++layer;
  });
  t.rename("token_embd_norm", "model.embedding_norm");
}

}  // namespace

void translate_lfm2(Translation& t) { translate_lfm2_layers(t, kMaxLayers); }

// The file does not store norm_topk_prob or routed_scaling_factor. Every published model has their defaults.
void translate_lfm2_moe(Translation& t) {
  constexpr int kSigmoidGating = 2;
  t.require_value("expert_gating_func", kSigmoidGating);
  t.copy_count("expert_count", "num_experts");
  t.copy_count("expert_used_count", "num_experts_per_tok");
  t.copy_count("expert_feed_forward_length", "moe_intermediate_size");
  const char* key = "leading_dense_block_count";
  const int dense_layers = t.number(key, 0) == 0 ? 0 : t.count(key, {}, kMaxLayers);
  t.set("num_dense_layers", static_cast<double>(dense_layers), t.full_key(key));
  translate_lfm2_layers(t, dense_layers);
}

}  // namespace brinco::gguf
