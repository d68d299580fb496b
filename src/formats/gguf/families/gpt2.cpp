#include <utility>

#include "base/fail.h"
#include "formats/gguf/families/decoder.h"
#include "formats/gguf/families/families.h"

namespace brinco::gguf {

void translate_gpt2(Translation& t) {
  t.copy("block_count", "n_layer");
  t.copy("context_length", "n_positions");
  t.copy("feed_forward_length", "n_inner");
  t.copy("attention.head_count", "n_head");
  t.copy("attention.layer_norm_epsilon", "layer_norm_epsilon");
  // The converter has already transposed GPT-2's projections, and quantised blocks cannot be transposed back.
  t.set("brinco.projections_transposed", false);
  translate_embeddings(t, "wte");
  t.rename("position_embd", "wpe");
  for (int i = 0, layers = t.count("block_count", {}, kMaxLayers); i < layers; ++i) {
    for (const auto& [stored, name] :
         {std::pair("attn_norm", "ln_1"), std::pair("attn_qkv", "attn.c_attn"), std::pair("attn_output", "attn.c_proj"),
          std::pair("ffn_norm", "ln_2"), std::pair("ffn_up", "mlp.c_fc"), std::pair("ffn_down", "mlp.c_proj")}) {
      t.rename(cat("blk.", i, ".", stored), cat("h.", i, ".", name), true);
    }
  }
  t.rename("output_norm", "ln_f", true);
}

}  // namespace brinco::gguf
