#include "support/tiny_model.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/config_keys.h"
#include "base/fail.h"
#include "model/families.h"

namespace brinco::testing {
namespace {

class RandomStore final : public TensorStore {
 public:
  explicit RandomStore(const TinyModel& model) : model_(model), random_(model.seed), noise_(model.seed + 1) {}

  const Tensor* find(const std::string& name) const override {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? nullptr : &found->second;
  }
  std::string origin() const override { return "the tiny model"; }

  void add(const std::string& name, std::vector<std::int64_t> shape, double mean, double deviation) {
    // As in GGUF files, some projections have their own type, and rows that are not whole blocks get a simpler type.
    const bool own_type = name.ends_with("v_proj.weight") || name.ends_with("experts.up_proj");
    DType type = is_quantised(model_.stored) && own_type ? DType::kQ6_K : model_.stored;
    if (shape.back() % stored_block(type) != 0) type = DType::kQ5_0;
    if (shape.back() % stored_block(type) != 0 || (stored_block(type) > 1 && shape.size() == 1)) type = DType::kF32;
    if (stored_block(type) > 1) {
      const auto draw = [&] { return random_.bits(); };
      tensors_.insert_or_assign(name,
                                MemoryTensor::random_blocks(type, std::move(shape), std::sqrt(3.0) * deviation, draw));
      return;
    }
    std::vector<float> values(shape.front() * (shape.size() > 1 ? shape.back() : 1));
    for (float& value : values) {
      const double draw = random_.uniform() - 0.5 + model_.noise * (noise_.uniform() - 0.5);
      value = static_cast<float>(mean + deviation * std::sqrt(12.0) * draw);
    }
    tensors_.insert_or_assign(name, MemoryTensor(type, std::move(shape), values));
  }

  // One tensor of [experts, outputs, inputs].
  void add_experts(const std::string& name, int experts, int outputs, int inputs) {
    add(name, {experts * outputs, inputs}, 0, 1 / std::sqrt(inputs));
    tensors_.at(name).shape = {experts, outputs, inputs};
  }

  // A bias is always stored. The config says whether it is used.
  void add_norm(const std::string& name, int width) {
    add(name + ".weight", {width}, 1, 0.2);
    add(name + ".bias", {width}, 0, 0.1);
  }

  void add_linear(const std::string& name, int outputs, int inputs) {
    const bool transposed = model_.family == "gpt2";
    add(name + ".weight", {transposed ? inputs : outputs, transposed ? outputs : inputs}, 0, 1 / std::sqrt(inputs));
    add(name + ".bias", {outputs}, 0, 0.1);
  }

 private:
  const TinyModel& model_;
  Random random_;
  Random noise_;
  std::map<std::string, MemoryTensor> tensors_;
};

void make_gpt2(const TinyShape& shape, ConfigValues& config, RandomStore& store) {
  config.values.insert({{"n_layer", 1.0 * shape.layers},
                        {"n_embd", 1.0 * shape.width},
                        {"n_inner", 1.0 * shape.feed_forward},
                        {"n_head", 1.0 * shape.heads},
                        {"n_positions", 1.0 * shape.context}});
  store.add("wte.weight", {shape.vocab, shape.width}, 0, 2 / std::sqrt(shape.width));
  store.add("wpe.weight", {shape.context, shape.width}, 0, 2 / std::sqrt(shape.width));
  store.add_norm("ln_f", shape.width);
  for (int i = 0; i < shape.layers; ++i) {
    store.add_norm(cat("h.", i, ".ln_1"), shape.width);
    store.add_norm(cat("h.", i, ".ln_2"), shape.width);
    store.add_linear(cat("h.", i, ".attn.c_attn"), 3 * shape.width, shape.width);
    store.add_linear(cat("h.", i, ".attn.c_proj"), shape.width, shape.width);
    store.add_linear(cat("h.", i, ".mlp.c_fc"), shape.feed_forward, shape.width);
    store.add_linear(cat("h.", i, ".mlp.c_proj"), shape.width, shape.feed_forward);
  }
}

// The seed picks the original or version 1.1.
void make_t5(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  const TinyShape& shape = model.shape;
  const bool original = model.seed % 2 == 0;
  const int encoder_layers = 1 + static_cast<int>(model.seed % 3);
  const int inner = shape.heads * shape.head_dim;
  config.values.insert({{"num_layers", 1.0 * encoder_layers},
                        {"num_decoder_layers", 1.0 * shape.layers},
                        {"d_model", 1.0 * shape.width},
                        {"d_ff", 1.0 * shape.feed_forward},
                        {"num_heads", 1.0 * shape.heads},
                        {"d_kv", 1.0 * shape.head_dim},
                        {"relative_attention_num_buckets", 12.0},
                        {"relative_attention_max_distance", 20.0 + model.window},
                        {"decoder_start_token_id", 2.0},
                        {"feed_forward_proj", std::string(original ? "relu" : "gated-gelu")},
                        {"tie_word_embeddings", original}});
  store.add("shared.weight", {shape.vocab, shape.width}, 0, 1);
  if (!original) store.add("lm_head.weight", {shape.vocab, shape.width}, 0, 2 / std::sqrt(shape.width));
  for (const std::string stack : {"encoder", "decoder"}) {
    store.add_norm(stack + ".final_layer_norm", shape.width);
    store.add(stack + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight", {12, shape.heads}, 0, 1);
    const int last = stack == "encoder" ? 1 : 2;
    for (int i = 0; i < (stack == "encoder" ? encoder_layers : shape.layers); ++i) {
      const auto layer = [&](int number) { return cat(stack, ".block.", i, ".layer.", number, "."); };
      for (int number = 0; number <= last; ++number) store.add_norm(layer(number) + "layer_norm", shape.width);
      for (int number = 0; number < last; ++number) {
        const std::string attention = layer(number) + (number == 0 ? "SelfAttention." : "EncDecAttention.");
        // Scores are not scaled, so trained queries are small.
        store.add(attention + "q.weight", {inner, shape.width}, 0, 1 / std::sqrt(shape.width * shape.head_dim));
        for (const char* name : {"k", "v"}) store.add_linear(attention + name, inner, shape.width);
        store.add_linear(attention + "o", shape.width, inner);
      }
      const std::string dense = layer(last) + "DenseReluDense.";
      for (const char* name : {"wi", "wi_0", "wi_1"}) store.add_linear(dense + name, shape.feed_forward, shape.width);
      store.add_linear(dense + "wo", shape.width, shape.feed_forward);
    }
  }
}

// These keys and tensors serve every family with Llama's names. Each reads only those that it knows.
void make_llama(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  const TinyShape& shape = model.shape;
  config.values.insert({{"num_hidden_layers", 1.0 * shape.layers},
                        {"hidden_size", 1.0 * shape.width},
                        {"intermediate_size", 1.0 * shape.feed_forward},
                        {"num_attention_heads", 1.0 * shape.heads},
                        {"num_key_value_heads", 1.0 * shape.kv_heads},
                        {"head_dim", 1.0 * shape.head_dim},
                        {"max_position_embeddings", 1.0 * shape.context},
                        {"attention_bias", model.seed % 2 == 0},
                        {"mlp_bias", model.seed % 3 == 0},
                        {"use_sliding_window", true},
                        {"max_window_layers", std::floor(shape.layers / 2.0)}});
  config.values["sliding_window"] = model.window > 0 ? ConfigValues::Value(1.0 * model.window) : ConfigValues::Value();
  store.add("model.embed_tokens.weight", {shape.vocab, shape.width}, 0, 1);
  store.add("lm_head.weight", {shape.vocab, shape.width}, 0, 2 / std::sqrt(shape.width));
  store.add_norm("model.norm", shape.width);
  for (int i = 0; i < shape.layers; ++i) {
    const std::string layer = cat("model.layers.", i, ".");
    store.add_norm(layer + "input_layernorm", shape.width);
    store.add_norm(layer + "post_attention_layernorm", shape.width);
    store.add_norm(layer + "self_attn.q_norm", shape.head_dim);
    store.add_norm(layer + "self_attn.k_norm", shape.head_dim);
    store.add_linear(layer + "self_attn.q_proj", shape.heads * shape.head_dim, shape.width);
    store.add_linear(layer + "self_attn.k_proj", shape.kv_heads * shape.head_dim, shape.width);
    store.add_linear(layer + "self_attn.v_proj", shape.kv_heads * shape.head_dim, shape.width);
    store.add_linear(layer + "self_attn.o_proj", shape.width, shape.heads * shape.head_dim);
    store.add_linear(layer + "mlp.gate_proj", shape.feed_forward, shape.width);
    store.add_linear(layer + "mlp.up_proj", shape.feed_forward, shape.width);
    store.add_linear(layer + "mlp.down_proj", shape.width, shape.feed_forward);
  }
}

void add_gemma3(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  config.values.insert({{"sliding_window_pattern", 2.0},
                        {"query_pre_attn_scalar", 20.0},
                        {"rope_scaling.rope_type", "linear"},
                        {"rope_scaling.factor", 8.0},
                        {kNormsIncludeOne, model.seed % 5 < 2}});
  for (int i = 0; i < model.shape.layers; ++i) {
    store.add_norm(cat("model.layers.", i, ".pre_feedforward_layernorm"), model.shape.width);
    store.add_norm(cat("model.layers.", i, ".post_feedforward_layernorm"), model.shape.width);
  }
}

// Sliding and full layers alternate. The seed picks the options, and the plain "gemma4" also gets experts.
void add_gemma4(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  const TinyShape& shape = model.shape;
  Random random(model.seed);
  const int full_head_dim = random.one_of({8, 2 * shape.head_dim, 2 * shape.head_dim, shape.heads > 2 ? 72 : 512});
  const int shared_layers = random.between(shape.layers > 3 ? 1 : 0, std::max(0, shape.layers - 2));
  const int input_width = model.family.starts_with("gemma4_unified") ? 0 : random.one_of({6, 32});
  const bool keys_as_values = random.chance(0.5);
  config.values.insert({{"global_head_dim", 1.0 * full_head_dim},
                        {"num_global_key_value_heads", 1.0},
                        {"attention_k_eq_v", keys_as_values},
                        {"num_kv_shared_layers", 1.0 * shared_layers},
                        {"use_double_wide_mlp", true},
                        {"hidden_size_per_layer_input", 1.0 * input_width},
                        {"vocab_size_per_layer_input", 1.0 * shape.vocab},
                        {"enable_moe_block", model.has_experts()},
                        {"final_logit_softcapping", 8.0},
                        {"tie_word_embeddings", false}});
  if (input_width > 0) {
    store.add("model.embed_tokens_per_layer.weight", {shape.vocab, shape.layers * input_width}, 0, 0.3);
    store.add_linear("model.per_layer_model_projection", shape.layers * input_width, shape.width);
    store.add_norm("model.per_layer_projection_norm", input_width);
  }
  for (int i = 0; i < shape.layers; ++i) {
    const std::string layer = cat("model.layers.", i, ".");
    const bool full = i % 2 == 1 || i + 1 == shape.layers;
    config.values[cat("layer_types.", i)] = full ? "full_attention" : "sliding_attention";
    const int head_dim = full ? full_head_dim : shape.head_dim;
    const int key_width = (full && keys_as_values ? 1 : shape.kv_heads) * head_dim;
    // Scores are not scaled, so trained queries are small.
    store.add(layer + "self_attn.q_norm.weight", {head_dim}, 1 / std::sqrt(head_dim), 0.02);
    store.add_norm(layer + "self_attn.k_norm", head_dim);
    store.add_linear(layer + "self_attn.q_proj", shape.heads * head_dim, shape.width);
    for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"})
      store.add_linear(layer + name, key_width, shape.width);
    store.add_linear(layer + "self_attn.o_proj", shape.width, shape.heads * head_dim);
    if (i >= shape.layers - shared_layers) {
      for (const char* name : {"mlp.gate_proj", "mlp.up_proj"})
        store.add_linear(layer + name, 2 * shape.feed_forward, shape.width);
      store.add_linear(layer + "mlp.down_proj", shape.width, 2 * shape.feed_forward);
    }
    for (const char* name :
         {"pre_feedforward_layernorm", "pre_feedforward_layernorm_2", "post_feedforward_layernorm",
          "post_feedforward_layernorm_1", "post_feedforward_layernorm_2", "post_per_layer_input_norm"}) {
      store.add_norm(layer + name, shape.width);
    }
    store.add(layer + "layer_scalar", {1}, 0.7, 0.1);
    if (input_width == 0) continue;
    store.add_linear(layer + "per_layer_input_gate", input_width, shape.width);
    store.add_linear(layer + "per_layer_projection", shape.width, input_width);
  }
}

void add_gemma4_experts(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  const int width = model.shape.width;
  const int experts = 3 + static_cast<int>(model.seed % 5);
  const int hidden = 20;
  config.values.insert(
      {{"num_experts", 1.0 * experts}, {"top_k_experts", 2.0}, {"moe_intermediate_size", 1.0 * hidden}});
  for (int i = 0; i < model.shape.layers; ++i) {
    const std::string layer = cat("model.layers.", i, ".");
    store.add_linear(layer + "router.proj", experts, width);
    store.add(layer + "router.scale", {width}, std::sqrt(width), 1);
    store.add(layer + "router.per_expert_scale", {experts}, 1, 0.3);
    store.add_experts(layer + "experts.gate_up_proj", experts, 2 * hidden, width);
    store.add_experts(layer + "experts.down_proj", experts, width, hidden);
  }
}

void add_phi3(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  const TinyShape& shape = model.shape;
  config.values["attention_bias"] = config.values["mlp_bias"] = false;
  const int pairs = shape.head_dim % 8 == 0 && model.seed % 2 == 0 ? shape.head_dim * 3 / 8 : shape.head_dim / 2;
  config.values.insert({{"partial_rotary_factor", 2.0 * pairs / shape.head_dim},
                        {"original_max_position_embeddings", model.seed % 3 == 0 ? 1.0 * shape.context : 16.0},
                        {"rope_scaling.type", "longrope"}});
  for (int i = 0; i < pairs; ++i) {
    config.values[cat("rope_scaling.short_factor.", i)] = 1 + i / 16.0;
    config.values[cat("rope_scaling.long_factor.", i)] = 1.0 + i;
  }
  for (int i = 0; i < shape.layers; ++i) {
    const std::string layer = cat("model.layers.", i, ".");
    store.add_linear(layer + "self_attn.qkv_proj", (shape.heads + 2 * shape.kv_heads) * shape.head_dim, shape.width);
    store.add_linear(layer + "mlp.gate_up_proj", 2 * shape.feed_forward, shape.width);
  }
}

void add_granite(ConfigValues& config) {
  config.values.insert({{"embedding_multiplier", 1.5},
                        {"attention_multiplier", 0.2},
                        {"residual_multiplier", 0.6},
                        {"logits_scaling", 0.8}});
}

// The seed picks the counts, and the layout of the tensors.
void add_experts(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  const TinyShape& shape = model.shape;
  Random random(model.seed);
  const int experts = random.one_of({5, 3, 8, 34});
  const int per_token = random.between(1, std::min(experts, 4));
  const int hidden = experts > 8 ? 8 : shape.feed_forward;
  const int layout = random.between(0, 2);
  const bool granite = model.family == "granitemoe";
  const bool lfm2 = model.family == "lfm2_moe";
  config.values[model.is_recurrent() ? "num_experts" : "num_local_experts"] = 1.0 * experts;
  config.values["num_experts_per_tok"] = 1.0 * per_token;
  config.values[granite ? "intermediate_size" : "moe_intermediate_size"] = 1.0 * hidden;
  config.values["norm_topk_prob"] = random.chance(0.5);
  if (shape.layers > 1 && random.chance(0.3)) config.values["mlp_only_layers.0"] = 0.0;
  for (int i = 0; i < shape.layers; ++i) {
    const std::string block =
        cat("model.layers.", i, granite ? ".block_sparse_moe." : (lfm2 ? ".feed_forward." : ".mlp."));
    if (lfm2) store.add(block + "expert_bias", {experts}, 0, 0.1);
    store.add_linear(block + (granite ? "router" : "gate"), experts, shape.width);
    const auto add_part = [&](const char* name, int outputs, int inputs) {
      if (layout != 0) return store.add_experts(cat(block, "experts.", name), experts, outputs, inputs);
      for (int e = 0; e < experts; ++e) store.add_linear(cat(block, "experts.", e, ".", name), outputs, inputs);
    };
    if (layout == 2) {
      add_part("gate_up_proj", 2 * hidden, shape.width);
    } else {
      for (const char* name : {"gate_proj", "up_proj"}) add_part(name, hidden, shape.width);
    }
    add_part("down_proj", shape.width, hidden);
  }
}

// The seed picks the counts, and for floats also the layout of the tensors.
void add_gpt_oss(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  const TinyShape& shape = model.shape;
  Random random(model.seed);
  const int experts = random.one_of({5, 3, 8});
  const bool as_published = stored_block(model.stored) == 1 && random.chance(0.5);
  config.values.insert({{"num_local_experts", 1.0 * experts},
                        {"num_experts_per_tok", 1.0 * random.between(1, 3)},
                        {"swiglu_limit", 1.0},
                        {"tie_word_embeddings", false}});
  config.values["sliding_window"] = model.window > 0 ? 1.0 * model.window : 128.0;
  for (int i = 0; i < shape.layers; ++i) {
    const std::string layer = cat("model.layers.", i, ".");
    store.add(layer + "self_attn.sinks", {shape.heads}, 1, 2);
    store.add_linear(layer + "mlp.router", experts, shape.width);
    const auto add_part = [&](const char* part, int outputs, int inputs) {
      const std::string name = cat(layer, "mlp.experts.", part);
      store.add_experts(name, experts, as_published ? inputs : outputs, as_published ? outputs : inputs);
      store.add(name + "_bias", {experts, outputs}, 0, 0.3);
    };
    if (as_published) {
      add_part("gate_up_proj", 2 * shape.feed_forward, shape.width);
    } else {
      for (const char* part : {"gate_proj", "up_proj"}) add_part(part, shape.feed_forward, shape.width);
    }
    add_part("down_proj", shape.width, shape.feed_forward);
  }
}

void add_ministral3(ConfigValues& config) {
  config.values.insert({{"rope_parameters.rope_type", "yarn"},
                        {"rope_parameters.factor", 4.0},
                        {"rope_parameters.original_max_position_embeddings", 20.0},
                        {"rope_parameters.llama_4_scaling_beta", 0.3}});
}

// Returns whether a layer is recurrent. The seed picks the one layer that has attention.
bool add_layer_type(const TinyModel& model, int layer, const char* recurrent_type, ConfigValues& config) {
  const bool recurrent = layer != static_cast<int>(model.seed % model.shape.layers);
  config.values[cat("layer_types.", layer)] = recurrent ? recurrent_type : "full_attention";
  return recurrent;
}

// Some heads forget within a few tokens, and some remember hundreds.
void add_qwen3_5(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  const TinyShape& shape = model.shape;
  Random random(model.seed);
  const int key_heads = random.between(1, 2);
  const int value_heads = key_heads * random.between(1, 3);
  const int key_dim = random.one_of({4, 8, 19});
  const int value_dim = random.one_of({5, 32, 40});
  const int taps = random.one_of({2, 4, 4});
  const int values = value_heads * value_dim;
  const int channels = 2 * key_heads * key_dim + values;
  config.values["attention_bias"] = false;
  config.values.insert({{"linear_num_key_heads", 1.0 * key_heads},
                        {"linear_num_value_heads", 1.0 * value_heads},
                        {"linear_key_head_dim", 1.0 * key_dim},
                        {"linear_value_head_dim", 1.0 * value_dim},
                        {"linear_conv_kernel_dim", 1.0 * taps},
                        {"partial_rotary_factor", shape.head_dim % 8 == 0 ? 0.25 : 1.0},
                        {"shared_expert_intermediate_size", 20.0},
                        {kNormsIncludeOne, true},
                        {kValueHeadsCycleKeys, random.chance(0.5)}});
  for (int i = 0; i < shape.layers; ++i) {
    const std::string layer = cat("model.layers.", i, ".");
    for (const char* name : {"gate_proj", "up_proj"})
      store.add_linear(cat(layer, "mlp.shared_expert.", name), 20, shape.width);
    store.add_linear(layer + "mlp.shared_expert.down_proj", shape.width, 20);
    store.add_linear(layer + "mlp.shared_expert_gate", 1, shape.width);
    if (!add_layer_type(model, i, "linear_attention", config)) {
      store.add_linear(layer + "self_attn.q_proj", 2 * shape.heads * shape.head_dim, shape.width);
      continue;
    }
    const std::string module = layer + "linear_attn.";
    if (model.family == "qwen3_next") {
      store.add_linear(module + "in_proj_qkvz", channels + values, shape.width);
      store.add_linear(module + "in_proj_ba", 2 * value_heads, shape.width);
    } else {
      store.add_linear(module + "in_proj_qkv", channels, shape.width);
      store.add_linear(module + "in_proj_z", values, shape.width);
      for (const char* name : {"in_proj_b", "in_proj_a"}) store.add_linear(module + name, value_heads, shape.width);
    }
    store.add_experts(module + "conv1d.weight", channels, 1, taps);
    store.add(module + "dt_bias", {value_heads}, 0, 0.5);
    store.add(module + "A_log", {value_heads}, -3, 2);
    store.add_norm(module + "norm", value_dim);
    store.add_linear(module + "out_proj", shape.width, values);
  }
}

void add_lfm2(const TinyModel& model, ConfigValues& config, RandomStore& store) {
  const TinyShape& shape = model.shape;
  const int taps = 3 + static_cast<int>(model.seed % 2);
  config.values.insert({{"conv_L_cache", 1.0 * taps},
                        {"conv_bias", model.seed % 3 == 0},
                        {"block_auto_adjust_ff_dim", false},
                        {"num_dense_layers", 1.0},
                        {"routed_scaling_factor", 1.5},
                        {"tie_word_embeddings", false}});
  store.add_norm("model.embedding_norm", shape.width);
  for (int i = 0; i < shape.layers; ++i) {
    const std::string layer = cat("model.layers.", i, ".");
    for (const char* name : {"operator_norm", "ffn_norm"}) store.add_norm(layer + name, shape.width);
    for (const char* name : {"w1", "w3"})
      store.add_linear(cat(layer, "feed_forward.", name), shape.feed_forward, shape.width);
    store.add_linear(layer + "feed_forward.w2", shape.width, shape.feed_forward);
    if (add_layer_type(model, i, "conv", config)) {
      store.add_linear(layer + "conv.in_proj", 3 * shape.width, shape.width);
      store.add_experts(layer + "conv.conv.weight", shape.width, 1, taps);
      store.add(layer + "conv.conv.bias", {shape.width}, 0, 0.1);
      store.add_linear(layer + "conv.out_proj", shape.width, shape.width);
    } else {
      for (const char* name : {"q_layernorm", "k_layernorm"})
        store.add_norm(cat(layer, "self_attn.", name), shape.head_dim);
      store.add_linear(layer + "self_attn.out_proj", shape.width, shape.heads * shape.head_dim);
    }
  }
}

ConfigValues make_config_and_tensors(const TinyModel& model, RandomStore& store) {
  ConfigValues config{"the tiny config", {{"model_type", model.family}, {"vocab_size", 1.0 * model.shape.vocab}}};
  if (model.family == "gpt2") {
    make_gpt2(model.shape, config, store);
  } else if (model.family == "t5") {
    make_t5(model, config, store);
  } else {
    make_llama(model, config, store);
  }
  if (model.family.starts_with("gemma3")) add_gemma3(model, config, store);
  if (model.family.starts_with("gemma4")) add_gemma4(model, config, store);
  if (model.is_recurrent()) (model.family.starts_with("lfm2") ? add_lfm2 : add_qwen3_5)(model, config, store);
  if (model.family == "phi3") add_phi3(model, config, store);
  if (model.family.starts_with("granite")) add_granite(config);
  if (model.family == "ministral3") add_ministral3(config);
  if (model.family == "gpt_oss") add_gpt_oss(model, config, store);
  if (model.is_recurrent() ? model.has_experts() : model.family.ends_with("moe")) add_experts(model, config, store);
  if (model.family == "gemma4") add_gemma4_experts(model, config, store);
  return config;
}

}  // namespace

TinyModel TinyModel::random(std::string_view family, Random& random) {
  TinyModel model;
  model.family = family;
  TinyShape& shape = model.shape;
  shape.layers = random.between(1, 3) + (family.starts_with("gemma4") ? 2 : 0);  // some share keys and values
  if (model.is_recurrent()) ++shape.layers;
  shape.head_dim = random.one_of({6, 16, 32, 40, 64});
  shape.kv_heads = random.between(1, shape.head_dim > 32 ? 1 : 3);
  shape.heads = shape.kv_heads * (family == "gpt2" ? 1 : random.between(1, 3));
  shape.width = family == "gpt2" ? shape.heads * shape.head_dim : random.one_of({24, 32, 50, 64, 72});
  shape.feed_forward = random.one_of({20, 64, 100});
  shape.vocab = random.one_of({17, 64, 101});
  model.window = random.one_of({0, 3, 8, 45});
  model.stored = random.one_of({DType::kF32, DType::kF16, DType::kBF16});
  model.format = random.one_of<std::optional<DType>>({{}, {}, DType::kF32, DType::kQ8_0, DType::kQ8_0, DType::kQ4_0});
  if (family != "gpt2" && random.chance(0.35)) {
    model.stored = random.chance(0.15) ? DType::kFP8 : random.one_of(quantised_types());
    shape.width = std::max(64, stored_block(model.stored));
    if (random.chance(0.7)) model.format.reset();
  }
  model.seed = random.bits();
  return model;
}

ConfigValues TinyModel::config() const {
  RandomStore store(*this);
  return make_config_and_tensors(*this, store);
}

std::unique_ptr<Model> TinyModel::load(Backend& backend, WeightTotals* totals) const {
  RandomStore store(*this);
  const ConfigValues settings = make_config_and_tensors(*this, store);
  Weights weights(store, &backend, format);
  std::unique_ptr<Model> model = load_model(settings, weights, shape.context);
  if (totals != nullptr) *totals = weights.totals();
  return model;
}

std::string TinyModel::describe() const {
  return cat(family, " with ", shape.layers, " layers of ", shape.width, ", ", shape.heads, "/", shape.kv_heads,
             " heads of ", shape.head_dim, ", window ", window, ", ", dtype_name(stored), " as ",
             dtype_name(format.value_or(stored)));
}

}  // namespace brinco::testing
