#include "formats/gguf/families/decoder.h"
#include "formats/gguf/families/families.h"

namespace brinco::gguf {

void translate_phi3(Translation& t) {
  translate_decoder(t, [&](const std::string& from, const std::string& to) {
    t.rename(from + "attn_norm", to + "input_layernorm");
    t.rename(from + "attn_qkv", to + "self_attn.qkv_proj");
    t.rename(from + "attn_output", to + "self_attn.o_proj");
    t.rename(from + "ffn_norm", to + "post_attention_layernorm");
    t.rename(from + "ffn_up", to + "mlp.gate_up_proj");
    t.rename(from + "ffn_down", to + "mlp.down_proj");
  });
  t.rename("output_norm", "model.norm");
  if (t.number("attention.sliding_window", 0) != 0) t.copy("attention.sliding_window", "sliding_window");
}

}  // namespace brinco::gguf
