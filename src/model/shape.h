// What is known of a model apart from its weights.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "brinco/token.h"
#include "kv/cache_layout.h"

namespace brinco {

// The work that a model does, summed over its parts. Cost models start from this. A parameter counts if it belongs to a
// matrix that is multiplied, so embedding lookups, norms and biases do not.
struct ModelWork {
  double row_parameters = 0;        // for each row of a pass that gets logits, the output head included
  double head_parameters = 0;       // of those, the output head's
  double skipped_parameters = 0;    // of those, what a row without logits skips: all that follows the last cache write
  double encoder_parameters = 0;    // for each token of a source, the decoder's keys and values of it included
  double attention_operations = 0;  // multiplies and adds, for each position that one row attends to
  std::size_t cache_bytes_per_token = 0;  // as CacheLayout::bytes_per_position
  double expert_parameters = 0;           // of row_parameters, those in the experts that the row chooses
  double unchosen_parameters = 0;         // in the experts that a row does not choose
  double state_operations = 0;            // multiplies and adds on recurrent states, for each row
  double lookup_parameters = 0;           // in per-layer embeddings, of which a token reads only its own row
  double lookup_bytes = 0;                // their size in memory

  bool has_experts() const { return expert_parameters > 0; }
};

// The largest of each size over a model's layers. These are for display: layers may differ, so work and memory must
// not be computed from them.
struct LayerSizes {
  int feed_forward = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int experts = 0;
  int experts_per_token = 0;
};

// The buffers that a model's parts need in its Workspace, in floats for each row.
struct WorkspaceSizes {
  std::vector<int> scratch;  // one entry for each buffer; all parts share them
  int rope = 0;              // the cosines and sines of all ropes
  int branch = 0;            // a part's output, where that cannot be added straight to the residual
  int layer_inputs = 0;      // what PerLayerEmbedding gives to all the layers
  int product_rows = 1;      // the most rows that a product has for each row of the pass
};

struct ModelShape {
  int layers = 0;  // of the decoder
  int width = 0;   // of the residual
  int vocab = 0;
  int context = 0;
  int encoder_layers = 0;
  Token start_token = 0;  // with an encoder, the decoder's first token
  LayerSizes largest;
  CacheLayout cache;
  WorkspaceSizes workspace;
  ModelWork work;
  std::vector<int> taps;                   // the hidden states that each pass keeps, as in Runner::set_taps
  std::shared_ptr<const ModelShape> head;  // of the trained head that is attached, if any; `cache` includes its groups

  bool has_encoder() const { return encoder_layers > 0; }

  // Overrides the cache format that the family chose.
  void set_cache_format(DType format) {
    cache.set_format(format);
    work.cache_bytes_per_token = cache.bytes_per_position();
  }
};

// A prompt as a model takes it.
struct PromptParts {
  std::span<const Token> source;   // what the encoder reads, if there is one
  std::span<const Token> opening;  // the decoder's tokens before the reply
};

// The parts point into both arguments.
inline PromptParts split_prompt(const ModelShape& shape, std::span<const Token> prompt) {
  return shape.has_encoder() ? PromptParts{prompt, {&shape.start_token, 1}} : PromptParts{{}, prompt};
}

}  // namespace brinco
