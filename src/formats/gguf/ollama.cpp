// This follows Ollama's convert/convert_gemma3.go, model/models/gemma3 and llama/compat.
#include "formats/gguf/ollama.h"

#include <algorithm>

#include "base/math.h"

namespace brinco::gguf {
namespace {

// Ollama keeps its template outside the file. Gemma has no system role, so that message opens the first user turn.
constexpr char kGemma3Template[] = R"({{- bos_token }}
{%- set system = messages[0].content ~ '\n\n' if messages[0].role == 'system' else '' %}
{%- for message in messages[1 if system else 0:] %}
  {{- '<start_of_turn>' ~ ('model' if message.role == 'assistant' else 'user') ~ '\n' }}
  {{- (system if loop.first else '') ~ (message.content or '') | trim ~ '<end_of_turn>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %})";

bool is_vision_tensor(const TensorEntry& tensor) {
  return tensor.name.starts_with("v.") || tensor.name.starts_with("mm.");
}

// llama.cpp's converter writes none of these keys, and never omits the epsilon.
bool is_ollama_gemma3(const Header& header) {
  const Metadata& metadata = header.metadata;
  if (metadata.text("general.architecture", "") != "gemma3") return false;
  const auto keys = {"gemma3.mm.tokens_per_image", "gemma3.rope.global.freq_base", "gemma3.rope.local.freq_base",
                     "tokenizer.ggml.add_padding_token", "tokenizer.ggml.add_unknown_token"};
  return std::ranges::any_of(keys, [&](const char* key) { return metadata.has(key); }) ||
         std::ranges::any_of(header.tensors, is_vision_tensor) ||
         !metadata.has("gemma3.attention.layer_norm_rms_epsilon");
}

void set_if_absent(Metadata& metadata, const std::string& key, const ConfigValues::Value& value) {
  metadata.values.try_emplace(key, value);
}

void adapt_gemma3_rope(Metadata& metadata, bool is_googles) {
  set_if_absent(metadata, "gemma3.rope.freq_base", metadata.number("gemma3.rope.global.freq_base", 1e6));
  set_if_absent(metadata, "gemma3.rope.freq_base_swa", metadata.number("gemma3.rope.local.freq_base", 1e4));

  const std::string scaling = "gemma3.rope.scaling.";
  if (metadata.text(scaling + "type", "") == "yarn") {
    set_if_absent(metadata, scaling + "yarn_beta_fast", metadata.number(scaling + "beta_fast", 64));
    set_if_absent(metadata, scaling + "yarn_beta_slow", metadata.number(scaling + "beta_slow", 1));
    set_if_absent(metadata, scaling + "yarn_ext_factor", metadata.number(scaling + "extrapolation_factor", 1));
    // Ollama cancels YaRN's gain in magnitude.
    const double factor = std::clamp(metadata.number(scaling + "factor", 1), 1.0, 1e18);
    set_if_absent(metadata, scaling + "attn_factor", 1 / (1 + 0.1 * log_f64(factor)));
    return;
  }
  // The converter drops the linear scaling of the 4B, 12B and 27B models. Ollama recognises them by their layers in
  // one loader, and by their context in the other.
  const double layers = metadata.number("gemma3.block_count", 0);
  const bool has_long_context = metadata.number("gemma3.context_length", 0) >= 131072;
  if (is_googles && (layers == 34 || layers == 48 || layers == 62 || has_long_context)) {
    set_if_absent(metadata, scaling + "factor", 8.0);
  }
}

}  // namespace

void adapt_ollama_layout(Header& header) {
  if (!is_ollama_gemma3(header)) return;
  std::erase_if(header.tensors, is_vision_tensor);
  Metadata& metadata = header.metadata;
  set_if_absent(metadata, "gemma3.attention.layer_norm_rms_epsilon", 1e-6);
  set_if_absent(metadata, "gemma3.attention.key_length", 256.0);
  set_if_absent(metadata, "tokenizer.ggml.add_space_prefix", false);
  set_if_absent(metadata, "tokenizer.chat_template", std::string(kGemma3Template));
  metadata.values[kUserDefinedAsNormal] = true;

  // Other models borrow the architecture, but without its sliding windows.
  const bool is_googles =
      metadata.number("gemma3.attention.sliding_window", 0) < metadata.number("gemma3.context_length", 0);
  adapt_gemma3_rope(metadata, is_googles);
  // Early files carry Gemma 2's cap of 30, which Gemma 3 does not have.
  if (const char* cap = "gemma3.final_logit_softcapping"; is_googles && metadata.number(cap, 0) == 30) {
    metadata.values.erase(cap);
  }
}

}  // namespace brinco::gguf
