#include "base/fail.h"
#include "formats/gguf/families/decoder.h"
#include "formats/gguf/families/families.h"

namespace brinco::gguf {

void translate_gpt_oss(Translation& t) {
  translate_expert_counts(t);
  t.count("attention.sliding_window");
  t.copy("attention.sliding_window", "sliding_window");
  t.require_value("attention.sliding_window_pattern", 2);
  t.require_value("rope.freq_base_swa", t.number("rope.freq_base"));
  // Without a type, the loader would assume YaRN.
  t.set("rope_scaling.rope_type", "default");
  // The first files have no key for this. No published model truncates.
  t.set("rope_scaling.truncate", false);
  const bool bias = t.find("blk.0.attn_q.bias") != nullptr;
  t.set("attention_bias", bias);
  translate_decoder(t, [&](const std::string& from, const std::string& to) {
    t.rename(from + "attn_norm", to + "input_layernorm");
    for (const char* part : {"q", "k", "v"})
      t.rename(cat(from, "attn_", part), cat(to, "self_attn.", part, "_proj"), bias);
    t.rename(from + "attn_output", to + "self_attn.o_proj", bias);
    t.store_as(to + "self_attn.sinks", t.take(from + "attn_sinks.weight"));
    t.rename(from + "post_attention_norm", to + "post_attention_layernorm");
    t.rename(from + "ffn_gate_inp", to + "mlp.router", /*bias=*/true);
    for (const char* part : {"gate", "up", "down"}) {
      t.store_as(cat(to, "mlp.experts.", part, "_proj"), t.take(cat(from, "ffn_", part, "_exps.weight")));
      t.store_as(cat(to, "mlp.experts.", part, "_proj_bias"), t.take(cat(from, "ffn_", part, "_exps.bias")));
    }
  });
  t.rename("output_norm", "model.norm");
  if (const char* key = "expert_feed_forward_length"; t.has_key(key)) t.copy(key, "intermediate_size");
}

}  // namespace brinco::gguf
