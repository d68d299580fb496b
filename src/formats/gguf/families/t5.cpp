#include "base/fail.h"
#include "formats/gguf/families/decoder.h"
#include "formats/gguf/families/families.h"

namespace brinco::gguf {
namespace {

void translate_t5_stack(Translation& t, bool decoder, int layers, bool gated) {
  const std::string stack = decoder ? "decoder." : "encoder.";
  const std::string stored_stack = decoder ? "dec." : "enc.";
  for (int i = 0; i < layers; ++i) {
    const std::string from = cat(stored_stack, "blk.", i, ".");
    int sublayer = 0;
    // Renames the next sublayer's norm, and returns the prefix of its other tensors in transformers.
    const auto begin_sublayer = [&](const std::string& stored, const char* module) {
      const std::string to = cat(stack, "block.", i, ".layer.", sublayer++, ".");
      t.rename(cat(from, stored, "_norm"), to + "layer_norm");
      return cat(to, module, ".");
    };
    const auto attention = [&](const std::string& stored, const char* module) {
      std::string to = begin_sublayer(stored, module);
      for (const char* part : {"q", "k", "v", "o"}) t.rename(cat(from, stored, "_", part), to + part);
      return to;
    };
    const std::string self = attention("attn", "SelfAttention");
    if (i == 0) t.rename(from + "attn_rel_b", self + "relative_attention_bias");
    if (decoder) attention("cross_attn", "EncDecAttention");
    const std::string to = begin_sublayer("ffn", "DenseReluDense");
    if (gated) t.rename(from + "ffn_gate", to + "wi_0");
    t.rename(from + "ffn_up", to + (gated ? "wi_1" : "wi"));
    t.rename(from + "ffn_down", to + "wo");
  }
  t.rename(stored_stack + "output_norm", stack + "final_layer_norm");
}

}  // namespace

void translate_t5(Translation& t) {
  const int layers = t.count("block_count", {}, kMaxLayers);
  const int decoder_layers = t.count("decoder_block_count", layers, kMaxLayers);
  t.copy("block_count", "num_layers");
  t.set("num_decoder_layers", static_cast<double>(decoder_layers), t.full_key("decoder_block_count"));
  t.copy("context_length", "n_positions");
  t.copy("feed_forward_length", "d_ff");
  t.copy("attention.head_count", "num_heads");
  t.set("d_kv", static_cast<double>(read_head_dim(t)), t.full_key("attention.key_length"));
  t.copy("attention.relative_buckets_count", "relative_attention_num_buckets");
  t.copy("attention.layer_norm_rms_epsilon", "layer_norm_epsilon");
  t.copy("decoder_start_token_id", "decoder_start_token_id");

  // The file does not say which version of T5 it holds. Version 1.1 has a gated feed-forward and its own output layer.
  // The original has neither, and scales its output; transformers infers that scaling from tie_word_embeddings.
  const bool gated = t.find("enc.blk.0.ffn_gate.weight") != nullptr;
  const bool original = !gated || t.find("output.weight") == nullptr;
  t.set("feed_forward_proj", gated ? "gated-gelu" : "relu");
  translate_embeddings(t, "shared");
  t.set("tie_word_embeddings", original);
  translate_t5_stack(t, false, layers, gated);
  translate_t5_stack(t, true, decoder_layers, gated);
  // Early checkpoints have this tensor, but the model does not use it.
  if (const char* name = "dec.blk.0.cross_attn_rel_b.weight"; t.find(name) != nullptr) t.take(name);
}

}  // namespace brinco::gguf
