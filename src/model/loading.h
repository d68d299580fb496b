// What families share for reading a config and loading tensors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/config_values.h"
#include "model/attention.h"
#include "model/dense_feed_forward.h"
#include "model/expert_feed_forward.h"
#include "model/transformer.h"

namespace brinco {

// Limits on a config's sizes, which keep every product of two of them inside an int.
inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadDim = 512;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxVocab = 1 << 21;

// Fills in the keys that the config leaves out. A null stays null.
ConfigValues with_defaults(ConfigValues config, const std::map<std::string, ConfigValues::Value>& defaults);

// Gives `name` the value of `key`. Errors about it then mention `key`.
void copy_value(ConfigValues& config, const std::string& key, const std::string& name);

// A whole number from 0 to `most`; 0 if absent.
int read_count_or_zero(const ConfigValues& config, const std::string& key, int most);

// Whether the list under `key` holds `number`.
bool lists_number(const ConfigValues& config, const std::string& key, int number);

Activation read_activation(const ConfigValues& config, const std::string& key, const std::string& fallback);
float read_epsilon(const ConfigValues& config, const std::string& key, double fallback);
float read_multiplier(const ConfigValues& config, const std::string& key, double fallback = 1);

// The sizes in a config whose keys are named like Llama's.
struct LlamaSizes {
  int layers = 0;
  int width = 0;
  int feed_forward = 0;
  AttentionSizes attention;
  int vocab = 0;
  int context = 0;
};

LlamaSizes read_llama_sizes(const ConfigValues& config);

// A layer's sliding window, or 0. `slides` decides for a config without layer_types.
int read_window(const ConfigValues& config, int layer, bool slides);

struct ExpertSizes {
  int experts = 0;
  int per_token = 0;
  int width = 0;
  int hidden = 0;  // of one expert
};

// Reads num_experts_per_tok and the two given keys.
ExpertSizes read_expert_sizes(const ConfigValues& config, int width, const std::string& experts_key,
                              const std::string& hidden_key);

// By Qwen's mlp_only_layers and decoder_sparse_step.
bool is_qwen_expert_layer(const ConfigValues& config, int layer);

// The names of a layer's router and experts, the latter as Weights::expert_linear takes them.
struct ExpertNames {
  std::string router;
  std::vector<std::string> gate_and_up;  // one tensor for both, or one for each
  std::string down;
  ExpertLayout layout;  // of the gate and up; the router shares its biases, and down all but its interleaving
};

struct MlpNames {
  const char* gate = "gate_proj";
  const char* up = "up_proj";
  const char* down = "down_proj";
};

// The optional tensors of an attention with Llama's names.
struct AttentionTensors {
  bool qkv_bias = false;
  bool output_bias = false;
  bool head_norms = false;  // q_norm and k_norm
};

// The prefix of the decoder's tensors: "model.", or where a multimodal checkpoint or one without a head keeps them.
std::string find_text_root(const Weights& weights);
std::string text_head_name(const std::string& root);

// Loads the tensors whose names begin with one prefix.
struct TensorScope {
  Weights& weights;
  std::string prefix;
  float epsilon = 0;
  float norm_offset = 0;  // added to every norm's weights

  TensorScope nested(const std::string& name) const { return {weights, prefix + name + ".", epsilon, norm_offset}; }
  TensorScope layer(int number) const { return nested("layers." + std::to_string(number)); }

  // `scale` multiplies the norm's weights.
  Norm rms_norm(const std::string& name, int width, float scale = 1) const;
  Norm rms_norm_of(std::vector<float> weight, float scale = 1) const;
  std::vector<float> values(const std::string& name, int count) const { return weights.values(prefix + name, {count}); }
  Linear linear(std::vector<Weights::Part> parts, int inputs, bool bias = false) const;
  Linear float_linear(const std::string& name, int outputs, int inputs) const;  // never quantised
  std::unique_ptr<FeedForward> gated_mlp(int width, int hidden, Activation activation, bool bias,
                                         const MlpNames& names = {}) const;

  // A layer's q_proj, k_proj and v_proj, stacked, and its gated MLP, under Llama's names.
  Linear llama_qkv(const AttentionSizes& sizes, int width, bool bias) const;
  std::unique_ptr<FeedForward> llama_mlp(int width, int hidden, Activation activation, bool bias) const;

  // Completes `attention` with a layer's self_attn, and puts input_layernorm before it.
  Sublayer<Mixer> llama_attention(SelfAttention::Spec attention, int width, const AttentionTensors& tensors) const;

  // At the decoder's root: adds the final norm, the embedding and the head under Llama's names, and builds the model.
  std::unique_ptr<Model> finish_decoder(TransformerSpec model, bool tied, float logit_scale = 1) const;

  bool has(const std::string& name) const { return weights.has(prefix + name); }

  // The names under "experts.", in whichever layout the checkpoint has them.
  ExpertNames usual_expert_names(const std::string& router) const;

  // The router is never quantised, since a small error in a score can change the experts that a row gets.
  ExpertFeedForward::Spec expert_spec(const ExpertNames& names, const ExpertSizes& sizes) const;
  std::unique_ptr<ExpertFeedForward> experts(const ExpertNames& names, const ExpertSizes& sizes, Activation activation,
                                             RouterSoftmax softmax) const;
};

}  // namespace brinco
