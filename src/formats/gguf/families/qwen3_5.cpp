// Qwen3.5 and Qwen3-Next.
#include <utility>

#include "base/config_keys.h"
#include "base/fail.h"
#include "base/tensor_views.h"
#include "formats/gguf/families/decoder.h"
#include "formats/gguf/families/families.h"

namespace brinco::gguf {
namespace {

// Older files give only the interval between layers with attention.
std::vector<float> read_recurrent_flags(const Translation& t) {
  const char* key = "attention.recurrent_layers";
  if (t.has_key(key)) return read_by_layer(t, key);
  std::vector<float> recurrent(t.count("block_count", {}, kMaxLayers));
  const int interval = t.count("full_attention_interval", 4);
  for (int i = 0; i < std::ssize(recurrent); ++i) recurrent[i] = (i + 1) % interval != 0 ? 1 : 0;
  return recurrent;
}

void translate_delta_net_sizes(Translation& t) {
  t.copy_count("ssm.conv_kernel", "linear_conv_kernel_dim");
  t.copy_count("ssm.state_size", "linear_key_head_dim");
  t.copy_count("ssm.group_count", "linear_num_key_heads");
  t.copy_count("ssm.time_step_rank", "linear_num_value_heads");
  t.set("linear_value_head_dim", t.number("ssm.inner_size") / t.number("ssm.time_step_rank"),
        cat(t.full_key("ssm.inner_size"), " over ", t.full_key("ssm.time_step_rank")));
}

// The converter has laid out the input projections in several ways over time, and the loader knows them all.
void translate_delta_net(Translation& t, const std::string& from, const std::string& to) {
  const auto rename_if_present = [&](const char* stored, const char* name) {
    const bool present = t.find(cat(from, stored, ".weight")) != nullptr;
    if (present) t.rename(from + stored, to + name);
    return present;
  };
  if (!rename_if_present("attn_qkv_gate", "in_proj_qkv_z") && !rename_if_present("ssm_in", "in_proj_qkvz")) {
    t.rename(from + "attn_qkv", to + "in_proj_qkv");
    t.rename(from + "attn_gate", to + "in_proj_z");
  }
  if (!rename_if_present("ssm_beta_alpha", "in_proj_b_a") && !rename_if_present("ssm_ba", "in_proj_ba")) {
    t.rename(from + "ssm_beta", to + "in_proj_b");
    t.rename(from + "ssm_alpha", to + "in_proj_a");
  }
  t.store_as(to + "conv1d.weight", unsqueeze(t.take(from + "ssm_conv1d.weight"), 3));
  t.store_as(to + "dt_bias", t.take(from + "ssm_dt.bias"));
  t.store_as(to + "A", t.take(from + "ssm_a"));
  t.rename(from + "ssm_norm", to + "norm");
  t.rename(from + "ssm_out", to + "out_proj");
}

void translate_gated_attention(Translation& t, const std::string& from, const std::string& to) {
  for (const char* part : {"q", "k", "v"}) t.rename(cat(from, "attn_", part), cat(to, part, "_proj"));
  for (const char* part : {"q", "k"}) t.rename(cat(from, "attn_", part, "_norm"), cat(to, part, "_norm"));
  t.rename(from + "attn_output", to + "o_proj");
}

void translate_with_shared_expert(Translation& t, const std::string& from, const std::string& to) {
  translate_experts(t, from, to, "gate");
  for (const char* part : {"gate", "up", "down"}) {
    t.rename(cat(from, "ffn_", part, "_shexp"), cat(to, "shared_expert.", part, "_proj"));
  }
  t.store_as(to + "shared_expert_gate.weight", unsqueeze(t.take(from + "ffn_gate_inp_shexp.weight"), 2));
}

// What an MTP block has besides a layer. It shares the model's embedding and output matrix, so copies are dropped.
void translate_mtp_parts(Translation& t, const std::string& from) {
  t.rename(from + "eh_proj", "mtp.fc");
  t.rename(from + "enorm", "mtp.pre_fc_norm_embedding");
  t.rename(from + "hnorm", "mtp.pre_fc_norm_hidden");
  t.rename(from + "shared_head_norm", "mtp.norm");
  t.drop(from);
}

void translate_qwen_hybrid(Translation& t, bool has_experts) {
  t.set(kNormsIncludeOne, true);
  t.set("partial_rotary_factor", 1.0);  // unless the file says otherwise
  translate_delta_net_sizes(t);
  if (has_experts) {
    t.copy_count("expert_count", "num_experts");
    t.copy_count("expert_used_count", "num_experts_per_tok");
    t.copy_count("expert_feed_forward_length", "moe_intermediate_size");
    t.copy_count("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
  }
  // Blocks for multi-token prediction follow the layers. A file may hold them alone.
  const std::vector<float> recurrent = read_recurrent_flags(t);
  const auto blocks = static_cast<int>(recurrent.size());
  const char* extra_key = "nextn_predict_layers";
  const int layers = blocks - (t.number(extra_key, 0) == 0 ? 0 : t.count(extra_key, {}, blocks - 1));
  const bool head_only = layers < blocks && t.find("blk.0.attn_norm.weight") == nullptr;
  if (head_only) t.set(kHeadOnly, true);
  const auto translate_layer = [&](const std::string& from, const std::string& to, bool is_recurrent) {
    t.rename(from + "attn_norm", to + "input_layernorm");
    is_recurrent ? translate_delta_net(t, from, to + "linear_attn.")
                 : translate_gated_attention(t, from, to + "self_attn.");
    t.rename(from + "post_attention_norm", to + "post_attention_layernorm");
    has_experts ? translate_with_shared_expert(t, from, to + "mlp.") : translate_gated_mlp(t, from, to, false);
  };
  int next_block = 0;
  translate_decoder(t, [&](const std::string& from, const std::string& to) {
    const int block = next_block++;
    if (block < layers) {
      t.set(cat("layer_types.", block), recurrent[block] != 0 ? "linear_attention" : "full_attention");
      if (!head_only) translate_layer(from, to, recurrent[block] != 0);
    } else if (blocks == layers + 1 && t.find(from + "nextn.shared_head_norm.weight") != nullptr) {
      translate_layer(from, "mtp.layers.0.", false);
      translate_mtp_parts(t, from + "nextn.");
    } else {
      t.drop(from);
    }
  });
  t.set("num_hidden_layers", static_cast<double>(layers), t.full_key("block_count"));
  t.rename("output_norm", "model.norm");
}

}  // namespace

// The converter reorders Qwen3.5's value heads, down to the columns of the output projection. Quantised blocks could
// not be put back, so the model runs in that order.
void translate_qwen3_5(Translation& t) {
  t.set(kValueHeadsCycleKeys, true);
  translate_qwen_hybrid(t, /*has_experts=*/false);
}

void translate_qwen3_5_moe(Translation& t) {
  t.set(kValueHeadsCycleKeys, true);
  translate_qwen_hybrid(t, /*has_experts=*/true);
}

void translate_qwen3_next(Translation& t) { translate_qwen_hybrid(t, /*has_experts=*/true); }

}  // namespace brinco::gguf
