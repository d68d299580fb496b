#include "support/tiny_head.h"

#include <cmath>
#include <map>
#include <numeric>

#include "base/fail.h"
#include "head/heads.h"
#include "support/tiny_model.h"

namespace brinco::testing {
namespace {

class TinyHead final : public TensorStore {
 public:
  TinyHead(const std::string& kind, const ModelShape& target, std::uint64_t seed)
      : target_(target), width_(target.width), vocab_(target.vocab), random_(seed) {
    if (kind == "assistant") {
      make_assistant();
      return;
    }
    config.values["speculators_model_type"] = kind;
    set_sizes(kSection, kind == "mtp" ? target.layers : 2, width_);
    kind == "mtp" ? make_mtp() : (kind == "eagle3" ? make_eagle3() : make_dflash(kind));
  }

  const Tensor* find(const std::string& name) const override {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? nullptr : &found->second;
  }
  std::string origin() const override { return config.origin; }

  ConfigValues config{.origin = "the tiny head"};

 private:
  static constexpr char kSection[] = "transformer_layer_config.";
  static constexpr int kHeads = 2, kHeadDim = 8, kHidden = 22, kRank = 5;

  void set(const std::string& key, double value) { config.values[key] = value; }

  void add(const std::string& name, const std::vector<std::int64_t>& shape, double mean = 0) {
    std::vector<float> values(std::accumulate(shape.begin(), shape.end(), 1L, std::multiplies()));
    for (float& value : values)
      value = static_cast<float>(mean + 3.5 * (random_.uniform() - 0.5) / std::sqrt(shape.back()));
    tensors_.insert_or_assign(name, MemoryTensor(DType::kF32, shape, values));
  }
  void add_linear(const std::string& name, int outputs, int inputs) { add(name + ".weight", {outputs, inputs}); }
  void add_norms(const std::string& prefix, std::initializer_list<const char*> names, int width) {
    for (const char* name : names) add(cat(prefix, name, ".weight"), {width}, 1);
  }
  void add_ids(const std::string& name, const std::vector<float>& ids) {
    tensors_.insert_or_assign(name, MemoryTensor(DType::kF32, {std::ssize(ids)}, ids));
  }

  void set_sizes(const std::string& section, int layers, int width) {
    for (const auto& [key, value] : {std::pair("num_hidden_layers", layers),
                                     {"hidden_size", width},
                                     {"vocab_size", vocab_},
                                     {"intermediate_size", kHidden},
                                     {"num_attention_heads", kHeads},
                                     {"num_key_value_heads", 1},
                                     {"head_dim", kHeadDim},
                                     {"sliding_window", 9}}) {
      set(section + key, value);
    }
    config.values[section + "layer_types.0"] = "sliding_attention";
  }

  void add_layer(const std::string& layer, int width, int inputs, int queries = kHeads * kHeadDim,
                 int head_dim = kHeadDim) {
    add_linear(layer + "self_attn.q_proj", queries, inputs);
    for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"}) add_linear(layer + name, head_dim, inputs);
    add_linear(layer + "self_attn.o_proj", width, kHeads * kHeadDim);
    for (const char* name : {"mlp.gate_proj", "mlp.up_proj"}) add_linear(layer + name, kHidden, width);
    add_linear(layer + "mlp.down_proj", width, kHidden);
    add_norms(layer, {"self_attn.q_norm", "self_attn.k_norm"}, head_dim);
    add_norms(layer, {"input_layernorm", "post_attention_layernorm"}, width);
  }

  void add_taps(const std::string& key) {
    set(key + ".0", 1);
    set(key + ".1", target_.layers);
    add_linear("fc", width_, 2 * width_);
  }

  void make_mtp() {
    config.values[cat(kSection, "model_type")] = "qwen3_5_text";
    add_layer("mtp_layers.0.", width_, width_, 2 * kHeads * kHeadDim);
    add_linear("mtp_layers.0.input_proj", width_, 2 * width_);
    add_norms("mtp_layers.0.", {"token_layernorm", "hidden_layernorm", "final_layernorm"}, width_);
  }

  // It lacks the first two tokens.
  void make_eagle3() {
    add_taps("eagle_aux_hidden_state_layer_ids");
    add_layer("layers.0.", width_, 2 * width_);
    add_layer("layers.1.", width_, width_);
    add_norms("", {"layers.0.hidden_norm", "norm"}, width_);
    set("draft_vocab_size", vocab_ - 2);
    add_linear("lm_head", vocab_ - 2, width_);
    add_ids("d2t", std::vector<float>(vocab_ - 2, 2));
  }

  void make_dflash(const std::string& kind) {
    add_taps("aux_hidden_state_layer_ids");
    add_norms("", {"hidden_norm", "norm"}, width_);
    for (const auto& [key, value] : {std::pair("block_size", 5),
                                     {"mask_token_id", 1},
                                     {"conv_group_size", 1},
                                     {"selector_rank", kRank},
                                     {"markov_rank", kRank}}) {
      set(key, value);
    }
    set("selector_top_k", 64);
    for (const std::string layer : {"layers.0.", "layers.1."}) {
      add_layer(layer, width_, width_);
      for (const char* name : {"attention_conv.", "mlp_conv."}) {
        add(cat(layer, name, "base_kernel"), {2, 2, width_}, 0.5);
        add_linear(cat(layer, name, "kernel_projection"), 4 * width_, width_);
      }
    }
    for (const char* name : {"predecessor_codebook", "successor_codebook", "markov_w1", "markov_w2"}) {
      add_linear(cat(kind == "dspark" ? "markov_head." : "candidate_selector.", name), vocab_, kRank);
    }
    add_linear("candidate_selector.hidden_projection", kRank, width_);
  }

  // One layer, on the target's last full layer. Each token is a cluster, and all but one are chosen.
  void make_assistant() {
    constexpr int kWidth = 18;
    const auto groups = target_.cache.groups();
    const CacheGroup& full = *std::ranges::find(groups, CacheKind::kAllPositions, &CacheGroup::kind);
    config.values["model_type"] = "gemma4_assistant";
    config.values["use_ordered_embeddings"] = true;
    set_sizes("", 1, kWidth);
    for (const auto& [key, value] : {std::pair("backbone_hidden_size", width_),
                                     {"global_head_dim", full.head_dim},
                                     {"num_attention_heads", full.kv_heads},
                                     {"num_key_value_heads", full.kv_heads},
                                     {"num_centroids", vocab_},
                                     {"centroid_intermediate_top_k", vocab_ - 1}}) {
      set(key, value);
    }
    config.values["rope_parameters.full_attention.rope_type"] = "default";
    add_layer("model.layers.0.", kWidth, kWidth, full.kv_heads * full.head_dim, full.head_dim);
    add_linear("model.layers.0.self_attn.o_proj", kWidth, full.kv_heads * full.head_dim);
    add_norms("model.", {"layers.0.pre_feedforward_layernorm", "layers.0.post_feedforward_layernorm", "norm"}, kWidth);
    add("model.layers.0.layer_scalar", {1}, 2);
    add_linear("pre_projection", kWidth, 2 * width_);
    add_linear("post_projection", width_, kWidth);
    for (const char* name : {"model.embed_tokens", "masked_embedding.centroids"}) add_linear(name, vocab_, kWidth);
    std::vector<float> ordering(vocab_);
    std::iota(ordering.rbegin(), ordering.rend(), 0.0F);
    add_ids("masked_embedding.token_ordering", ordering);
  }

  const ModelShape& target_;
  int width_;
  int vocab_;
  Random random_;
  std::map<std::string, MemoryTensor> tensors_;
};

}  // namespace

std::vector<std::string> tiny_head_kinds(const std::string& family) {
  std::vector<std::string> kinds = {"mtp", "eagle3", "dflash", "dflash2", "dspark"};
  if (family.starts_with("gemma4")) kinds.emplace_back("assistant");
  return kinds;
}

std::unique_ptr<Model> with_tiny_head(std::unique_ptr<Model> target, const std::string& kind, Backend& backend,
                                      std::uint64_t seed) {
  if (kind.empty()) return target;
  const TinyHead files(kind, target->shape(), seed);
  Weights weights(files, &backend, seed % 2 == 0 ? std::optional(DType::kQ8_0) : std::nullopt);
  std::unique_ptr<Head> head = load_head(files.config, weights, {target->shape(), target->token_matrices()});
  return attach_head(std::move(target), std::move(head));
}

}  // namespace brinco::testing
