// The recurrent operations' settings, and the formulas that backends share. StateStep says which rows a state absorbs.
#pragma once

#include <cstddef>
#include <memory>

#include "backend/backend.h"

namespace brinco {

inline constexpr int kMaxTaps = 16;
inline constexpr int kMaxStateKeyDim = 256;

// A causal convolution of each channel by itself. From 0, a result adds the rounded products in the order of the taps,
// then the bias. The state holds the last taps - 1 inputs, oldest first, and the log a guess's input.
struct Convolution {
  int channels = 0;
  int taps = 0;
  Activation activation = Activation::kIdentity;
  std::unique_ptr<Buffer> weights;  // [taps][channels]; the last tap multiplies the row's own input
  std::unique_ptr<Buffer> bias;     // may be null

  int state_floats() const { return (taps - 1) * channels; }
  int log_floats() const { return channels; }
};

// A head's state is cut into tiles of [key_dim][kStateColumns]. No column depends on another.
inline constexpr int kStateColumns = 32;

struct DeltaSizes {
  int key_heads = 0;
  int value_heads = 0;  // a multiple of key_heads
  int key_dim = 0;
  int value_dim = 0;

  // Whether consecutive value heads cycle through the key heads, as in a GGUF file of Qwen3.5, or share one.
  bool cycles_keys = false;

  int key_width() const { return key_heads * key_dim; }
  int value_width() const { return value_heads * value_dim; }
  int heads_per_key() const { return value_heads / key_heads; }
  int key_head_of(int head) const { return cycles_keys ? head % key_heads : head / heads_per_key(); }
  bool is_first_of_key(int head) const { return cycles_keys ? head < key_heads : head % heads_per_key() == 0; }

  int padded_value_dim() const { return ceil_div(value_dim, kStateColumns) * kStateColumns; }
  int head_floats() const { return key_dim * padded_value_dim(); }
  int state_floats() const { return value_heads * head_floats(); }

  // A row of the log holds what the update of the state needs: the deltas, then the keys, then the decays.
  int logged_delta(int head) const { return head * padded_value_dim(); }
  int logged_key(int head) const { return logged_delta(value_heads) + key_head_of(head) * key_dim; }
  int logged_decay(int head) const { return logged_delta(value_heads) + key_width() + head; }
  int log_floats() const { return logged_decay(value_heads); }
};

// The gated delta rule. Each value head has a state S of [key_dim][value_dim], and a row does this to it:
//
//   delta = (value - decay * (key S)) * strength
//   out   = (decay * (query S) + (query . key) * delta) * scale
//   S     = fma(key, delta, decay * S)
//
// So `out` is the query's reading of the new state, found without building it. A product with S is one fused
// multiply-add for each row of S, in ascending order.
struct DeltaRule {
  DeltaSizes sizes;
  float scale = 1;
  std::unique_ptr<Buffer> step_biases;  // for each value head
  std::unique_ptr<Buffer> decay_rates;  // for each value head; negative
};

// The last two have a column for each value head.
struct DeltaInputs {
  Rows queries;
  Rows keys;
  Rows values;
  Rows strengths;  // before their sigmoid
  Rows steps;      // before their bias and softplus
};

// One row's inputs to one value head, on the host.
struct DeltaToken {
  const float* query;
  const float* key;
  const float* value;
  float decay;  // exp(rate * softplus(step + bias))
  float strength;
  float overlap;  // query . key, summed on 16 lanes
};

DeltaToken delta_token(const DeltaRule& rule, const DeltaInputs& inputs, int row, int head);

// A layer's state for one segment, which is zeroed here if it is empty: `count` floats from `first` on.
float* open_state(const StateView& view, const StateStep& step, std::size_t first, std::size_t count);

// A layer's floats in a row of the log.
float* log_entry(const StateView& view, int log_row);

}  // namespace brinco
