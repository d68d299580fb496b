#include <utility>

#include "base/config_keys.h"
#include "base/fail.h"
#include "formats/gguf/families/decoder.h"
#include "formats/gguf/families/families.h"

namespace brinco::gguf {
namespace {

// The file gives the pattern either as a number n, meaning that every nth layer is global, or as a list that is true
// for each layer with a sliding window.
void translate_gemma3_windows(Translation& t, int layers) {
  const bool windowed = t.number("attention.sliding_window", 0) != 0;
  if (windowed) t.copy("attention.sliding_window", "sliding_window");
  const std::string key = "attention.sliding_window_pattern";
  std::vector<float> local(layers);
  if (t.metadata().lists.contains(t.full_key(key))) {
    local = t.metadata().numbers(t.full_key(key));
    if (std::cmp_not_equal(local.size(), layers))
      t.refuse(key, cat("must have an item for each of ", layers, " layers"));
  } else {
    for (int i = 0, period = t.count(key, 6); i < layers; ++i) local[i] = (i + 1) % period != 0 ? 1 : 0;
  }
  for (int i = 0; i < layers; ++i) {
    t.set(cat("layer_types.", i), windowed && local[i] != 0 ? "sliding_attention" : "full_attention");
  }
}

}  // namespace

void translate_gemma3(Translation& t) {
  t.set(kNormsIncludeOne, true);
  translate_decoder(t, [&](const std::string& from, const std::string& to) {
    t.rename(from + "attn_norm", to + "input_layernorm");
    for (const char* part : {"q", "k", "v"}) t.rename(cat(from, "attn_", part), cat(to, "self_attn.", part, "_proj"));
    for (const char* part : {"q", "k"})
      t.rename(cat(from, "attn_", part, "_norm"), cat(to, "self_attn.", part, "_norm"));
    t.rename(from + "attn_output", to + "self_attn.o_proj");
    t.rename(from + "post_attention_norm", to + "post_attention_layernorm");
    t.rename(from + "ffn_norm", to + "pre_feedforward_layernorm");
    translate_gated_mlp(t, from, to, false);
    t.rename(from + "post_ffw_norm", to + "post_feedforward_layernorm");
  });
  t.rename("output_norm", "model.norm");

  const int layers = t.count("block_count");
  translate_gemma3_windows(t, layers);
  t.copy("rope.freq_base_swa", "rope_local_base_freq");
  // The file does not store query_pre_attn_scalar. It equals the head size except in the 27B model, which we recognise
  // by its 62 layers, as llama.cpp does.
  const int scalar = layers == 62 ? t.count("embedding_length") / t.count("attention.head_count") : read_head_dim(t);
  t.set("query_pre_attn_scalar", static_cast<double>(scalar));
}

}  // namespace brinco::gguf
