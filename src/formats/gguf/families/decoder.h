// What the families' translations share.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/gguf/translation.h"

namespace brinco::gguf {

inline constexpr int kMaxLayers = 4096;
inline constexpr int kMaxHeadDim = 4096;

// The embedding becomes NAME.weight. The file has no output layer if that is tied to the embedding.
void translate_embeddings(Translation& t, const std::string& name);

int read_head_dim(const Translation& t);

// A value for each block, from a key that holds either a list of them or one for all.
std::vector<float> read_by_layer(const Translation& t, const std::string& key);

// The sizes and the rope, which translate_decoder() begins with.
void translate_decoder_settings(Translation& t);

// Translates what Llama, Qwen, Gemma and Phi have in common. Calls `layer` for each layer, with the prefix of its
// tensors' names in the file and the prefix in transformers.
void translate_decoder(Translation& t, const std::function<void(const std::string&, const std::string&)>& layer);

void translate_gated_mlp(Translation& t, const std::string& from, const std::string& to, bool bias);

// `to` is the prefix of the block that holds the router and the experts.
void translate_experts(Translation& t, const std::string& from, const std::string& to, const char* router);

// Requires both keys, so that a family's default never replaces one.
void translate_expert_counts(Translation& t);

}  // namespace brinco::gguf
