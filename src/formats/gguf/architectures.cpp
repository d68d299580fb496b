#include "formats/gguf/architectures.h"

#include <cmath>
#include <utility>

#include "base/config_keys.h"
#include "base/fail.h"
#include "base/math.h"
#include "formats/gguf/translation.h"
#include "formats/names.h"

namespace brinco::gguf {
namespace {

constexpr char kArchitecture[] = "general.architecture";
constexpr int kMaxLayers = 4096;
constexpr int kMaxHeadDim = 4096;

// The file has no output layer if that is tied to the embedding.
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
  t.require_value("rope.scaling.yarn_log_multiplier", 0);
  t.copy("rope.scaling.original_context_length", "rope_scaling.original_max_position_embeddings");
  // llama.cpp multiplies YaRN's usual gain by attn_factor, and never reads yarn_attn_factor for these architectures.
  // The latter is passed on under a name that has no effect, so that the user can be told.
  if (const char* key = "rope.scaling.attn_factor"; t.has_key(key)) {
    const double usual_gain = factor > 1 ? 1 + 0.1 * log_f64(factor) : 1;
    t.set("rope_scaling.attention_factor", usual_gain * t.number(key), t.full_key(key));
  }
  t.copy("rope.scaling.yarn_attn_factor", "rope_scaling.attn_factor");
  t.copy("rope.scaling.yarn_truncate", "rope_scaling.truncate");
  t.copy("rope.scaling.yarn_beta_fast", "rope_scaling.beta_fast");
  t.copy("rope.scaling.yarn_beta_slow", "rope_scaling.beta_slow");
}

// Translates what Llama, Qwen, Gemma and Phi have in common. Calls `layer` for each layer, with the prefix of its
// tensors' names in the file and the prefix in transformers.
void translate_decoder(Translation& t, const std::function<void(const std::string&, const std::string&)>& layer) {
  t.copy("block_count", "num_hidden_layers");
  t.copy("context_length", "max_position_embeddings");
  t.copy("feed_forward_length", "intermediate_size");
  t.copy("attention.head_count", "num_attention_heads");
  t.set("num_key_value_heads", t.number("attention.head_count_kv", t.number("attention.head_count")),
        t.full_key("attention.head_count_kv"));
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

  translate_embeddings(t, "model.embed_tokens");
  for (int i = 0, layers = t.count("block_count", {}, kMaxLayers); i < layers; ++i) {
    layer(cat("blk.", i, "."), cat("model.layers.", i, "."));
  }
}

void translate_gated_mlp(Translation& t, const std::string& from, const std::string& to, bool bias) {
  for (const char* part : {"gate", "up", "down"})
    t.rename(cat(from, "ffn_", part), cat(to, "mlp.", part, "_proj"), bias);
}

// `to` is the prefix of the block that holds the router and the experts.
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

// Requires both keys, so that a family's default never replaces one.
void translate_expert_counts(Translation& t) {
  t.count("expert_count");
  t.count("expert_used_count");
  t.copy("expert_count", "num_local_experts");
  t.copy("expert_used_count", "num_experts_per_tok");
}

// The ways in which Llama, Qwen and Granite files differ.
struct LlamaVariant {
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  int interleaved_head_dim = 0;  // the head size, if the converter interleaved the query and key rows; otherwise 0
  const char* expert_block = nullptr;  // its name in transformers; null without experts
  const char* router = nullptr;        // its name in that block
};

void translate_llama_like(Translation& t, const LlamaVariant& variant) {
  translate_decoder(t, [&](const std::string& from, const std::string& to) {
    t.rename(from + "attn_norm", to + "input_layernorm");
    for (const char* part : {"q", "k"}) {
      for (const std::string kind : {".weight", ".bias"}) {
        if (kind == ".bias" && !variant.qkv_bias) continue;
        std::unique_ptr<const Tensor> tensor = t.take(cat(from, "attn_", part, kind));
        // A tensor that does not divide into heads is left as it is. The loader then refuses its shape.
        const int head_dim = variant.interleaved_head_dim;
        if (head_dim > 0 && tensor->shape.size() <= 2 && tensor->shape[0] % head_dim == 0) {
          tensor = deinterleave_heads(std::move(tensor), head_dim);
        }
        t.store_as(cat(to, "self_attn.", part, "_proj", kind), std::move(tensor));
      }
      if (variant.head_norms) t.rename(cat(from, "attn_", part, "_norm"), cat(to, "self_attn.", part, "_norm"));
    }
    t.rename(from + "attn_v", to + "self_attn.v_proj", variant.qkv_bias);
    t.rename(from + "attn_output", to + "self_attn.o_proj", variant.out_bias);
    t.rename(from + "ffn_norm", to + "post_attention_layernorm");
    if (variant.expert_block != nullptr) {
      translate_experts(t, from, cat(to, variant.expert_block, "."), variant.router);
    } else {
      translate_gated_mlp(t, from, to, variant.mlp_bias);
    }
  });
  t.rename("output_norm", "model.norm");
}

// What Llama and Granite files have in common.
LlamaVariant read_llama_variant(Translation& t) {
  const int head_dim = read_head_dim(t);
  if (head_dim % 2 != 0) t.refuse("attention.key_length", "must be even");
  t.require_value("rope.dimension_count", head_dim);
  const bool attention_bias = t.find("blk.0.attn_q.bias") != nullptr;
  const bool mlp_bias = t.find("blk.0.ffn_up.bias") != nullptr;
  t.set("attention_bias", attention_bias);
  t.set("mlp_bias", mlp_bias);
  return {
      .qkv_bias = attention_bias, .out_bias = attention_bias, .mlp_bias = mlp_bias, .interleaved_head_dim = head_dim};
}

void translate_llama(Translation& t) {
  const LlamaVariant variant = read_llama_variant(t);
  // llama.cpp's converter drops Mistral's sliding window, but other tools may keep it.
  if (variant.qkv_bias || variant.mlp_bias) t.require_value("attention.sliding_window", 0);
  if (t.number("attention.sliding_window", 0) != 0) {
    t.set("model_type", "mistral");
    t.copy("attention.sliding_window", "sliding_window");
  }
  translate_llama_like(t, variant);
}

LlamaVariant read_granite_variant(Translation& t) {
  // In a Granite file, this key switches rope off.
  if (const char* key = "rope.scaling.finetuned"; !t.metadata().flag(t.full_key(key), true)) {
    t.refuse(key, "is false, and a model without rope is not supported");
  }
  t.require_value("attention.sliding_window", 0);
  const LlamaVariant variant = read_llama_variant(t);
  // As in llama.cpp, a multiplier that is absent or 0 has the value that it has in a Llama.
  const auto translate_multiplier = [&](const char* key, const char* name, double usual) {
    const double value = t.number(key, 0);
    t.set(name, value != 0 ? value : usual, t.full_key(key));
  };
  translate_multiplier("attention.scale", "attention_multiplier", 1 / std::sqrt(read_head_dim(t)));
  translate_multiplier("embedding_scale", "embedding_multiplier", 1);
  translate_multiplier("residual_scale", "residual_multiplier", 1);
  t.copy("logit_scale", "logits_scaling");
  return variant;
}

void translate_granite(Translation& t) { translate_llama_like(t, read_granite_variant(t)); }

void translate_granite_moe(Translation& t) {
  translate_expert_counts(t);
  LlamaVariant variant = read_granite_variant(t);
  variant.expert_block = "block_sparse_moe";
  variant.router = "router";
  translate_llama_like(t, variant);
}

void translate_qwen2(Translation& t) { translate_llama_like(t, {.qkv_bias = true}); }

LlamaVariant read_qwen3_variant(Translation& t) {
  const bool bias = t.find("blk.0.attn_q.bias") != nullptr;
  t.set("attention_bias", bias);
  return {.qkv_bias = bias, .out_bias = bias, .head_norms = true};
}

void translate_qwen3(Translation& t) { translate_llama_like(t, read_qwen3_variant(t)); }

void translate_qwen3_moe(Translation& t) {
  translate_expert_counts(t);
  t.count("expert_feed_forward_length");
  t.copy("expert_feed_forward_length", "moe_intermediate_size");
  // The file does not store this. llama.cpp takes it to be true, as it is in every published model.
  t.set("norm_topk_prob", true);
  LlamaVariant variant = read_qwen3_variant(t);
  variant.expert_block = "mlp";
  variant.router = "gate";
  translate_llama_like(t, variant);
}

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

struct Architecture {
  const char* name;
  const char* model_type;
  const char* hidden_size_key;  // in config.json
  void (*translate)(Translation&);
  bool has_experts = false;
  bool has_multipliers = false;
};

constexpr Architecture kArchitectures[] = {
    {"llama", "llama", "hidden_size", translate_llama},
    {"qwen2", "qwen2", "hidden_size", translate_qwen2},
    {"qwen3", "qwen3", "hidden_size", translate_qwen3},
    {"gemma3", "gemma3_text", "hidden_size", translate_gemma3},
    {"phi3", "phi3", "hidden_size", translate_phi3},
    {"gpt2", "gpt2", "n_embd", translate_gpt2},
    {"t5", "t5", "d_model", translate_t5},
    {"granite", "granite", "hidden_size", translate_granite, /*has_experts=*/false, /*has_multipliers=*/true},
    {"granitemoe", "granitemoe", "hidden_size", translate_granite_moe, /*has_experts=*/true, /*has_multipliers=*/true},
    {"qwen3moe", "qwen3_moe", "hidden_size", translate_qwen3_moe, /*has_experts=*/true},
};

const Architecture* find_architecture(const Metadata& metadata) {
  const std::string name = metadata.text(kArchitecture);
  for (const Architecture& architecture : kArchitectures) {
    if (name == architecture.name) return &architecture;
  }
  return nullptr;
}

// Related models reuse these architectures' names, with extra settings that change the arithmetic.
void refuse_unsupported_settings(const Translation& t, const Architecture& architecture) {
  if (!architecture.has_experts) t.require_value("expert_count", 0);
  for (const char* key :
       {"attn_logit_softcapping", "final_logit_softcapping", "attention.clamp_kqv", "attention.max_alibi_bias"}) {
    t.require_value(key, 0);
  }
  if (!architecture.has_multipliers) {
    t.require_value("attention.scale", 0);
    for (const char* key : {"logit_scale", "embedding_scale", "residual_scale"}) t.require_value(key, 1);
  }
  if (const char* key = "rope.dimension_sections"; t.has_key(key)) t.refuse(key, "is not supported");
  if (const char* key = "attention.causal"; !t.metadata().flag(t.full_key(key), true)) {
    t.refuse(key, "is false, so this is not a model that generates text");
  }
}

}  // namespace

ConfigValues read_sizes(const Metadata& metadata) {
  ConfigValues config{.origin = metadata.origin};
  Translation t(metadata, {}, config);
  const Architecture* architecture = find_architecture(metadata);
  t.set("model_type", architecture != nullptr ? architecture->model_type : excerpt(metadata.text(kArchitecture)),
        kArchitecture);
  if (architecture != nullptr) t.copy("embedding_length", architecture->hidden_size_key);
  if (const auto tokens = metadata.lists.find("tokenizer.ggml.tokens"); tokens != metadata.lists.end()) {
    t.set("vocab_size", static_cast<double>(tokens->second.count));
  }
  return config;
}

void check_architecture(const Metadata& metadata) {
  const std::string type = metadata.text("general.type", "model");
  if (type == "adapter") fail(metadata.origin, ": this is an adapter, not a model; merge it into its model first");
  const std::string name = metadata.text(kArchitecture);
  if (name == "clip") fail(metadata.origin, ": this is a model's vision projector; give the file of the model itself");
  if (find_architecture(metadata) != nullptr) return;
  std::string known;
  for (const Architecture& architecture : kArchitectures) known += cat(known.empty() ? "" : ", ", architecture.name);
  metadata.refuse(kArchitecture, cat('"', excerpt(name), "\" is not supported; these are: ", known));
}

std::unique_ptr<TensorStore> translate(const Metadata& metadata, Tensors tensors, ConfigValues& config) {
  check_architecture(metadata);
  Translation t(metadata, std::move(tensors), config);
  const Architecture& architecture = *find_architecture(metadata);
  refuse_unsupported_settings(t, architecture);
  // These keys are required, so that a family's default never silently replaces one.
  for (const char* key : {"context_length", "embedding_length", "feed_forward_length", "attention.head_count"}) {
    t.count(key);
  }
  architecture.translate(t);
  return t.finish();
}

}  // namespace brinco::gguf
