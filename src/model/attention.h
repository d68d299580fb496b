// The attention mixers.
#pragma once

#include <memory>
#include <optional>

#include "model/layer.h"
#include "model/linear.h"
#include "model/relative_bias.h"
#include "model/rope.h"

namespace brinco {

struct AttentionSizes {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;

  int query_width() const { return heads * head_dim; }
  int key_width() const { return kv_heads * head_dim; }
  int qkv_width() const { return query_width() + 2 * key_width(); }

  // 1 / sqrt(head_dim), by which most families multiply their scores.
  float usual_scale() const;
};

// Causal attention over the row's own sequence.
class SelfAttention final : public Mixer {
 public:
  struct Spec {
    AttentionSizes sizes;
    float scale = 1;
    int window = 0;  // how many positions a row sees, its own included; 0 for all
    std::optional<RopeColumns> rope;
    std::optional<RopeColumns> query_rope;  // replaces `rope` for the queries
    std::unique_ptr<Buffer> sinks;          // a score for each head; null for none
    std::shared_ptr<const BiasTable> bias;  // null for none
    Linear qkv;                             // queries, then keys, then values
    std::optional<Norm> query_norm;
    std::optional<Norm> key_norm;
    std::optional<Norm> value_norm;
    bool keys_as_values = false;  // `qkv` then lacks values, and they are the keys before key_norm and rope
    Linear output;
  };

  explicit SelfAttention(Spec spec) : spec_(std::move(spec)) {}

  const AttentionSizes& sizes() const { return spec_.sizes; }

  void declare(PartNeeds& needs) override;
  PartWork work() const override;
  void store(const ForwardPass& pass, Rows in) const override;
  Rows mix(const ForwardPass& pass, Rows in) const override;
  void project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const override;

 private:
  friend class SharedAttention;

  Spec spec_;
  CacheLayer cache_;
};

// Attention with queries of its own over the keys and values of an earlier layer. It takes no cache, and has that
// layer's sizes, scale, window and rope.
class SharedAttention final : public Mixer {
 public:
  struct Spec {
    const SelfAttention* owner = nullptr;  // of the keys and values
    Linear query;
    Norm query_norm;
    Linear output;
  };

  explicit SharedAttention(Spec spec) : spec_(std::move(spec)) {}

  void declare(PartNeeds& /*needs*/) override {}  // the owner's buffers are enough
  PartWork work() const override;
  bool stores() const override { return false; }
  void store(const ForwardPass& /*pass*/, Rows /*in*/) const override {}
  Rows mix(const ForwardPass& pass, Rows in) const override;
  void project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const override;

 private:
  Spec spec_;
};

// Attention over every token of the source. In a decoder this is cross-attention, and read_source() gets the encoder's
// output. In an encoder it is bidirectional self-attention, and read_source() gets the layer's own input.
class SourceAttention final : public Mixer {
 public:
  struct Spec {
    AttentionSizes sizes;
    float scale = 1;
    bool in_encoder = false;                // then its keys and values are needed only until the layer is done
    std::shared_ptr<const BiasTable> bias;  // null for none
    Linear query;
    Linear key_value;  // keys, then values
    Linear output;
  };

  explicit SourceAttention(Spec spec) : spec_(std::move(spec)) {}

  void declare(PartNeeds& needs) override;
  PartWork work() const override;
  void read_source(const ForwardPass& pass, Rows states) const override;
  void store(const ForwardPass& /*pass*/, Rows /*in*/) const override {}  // rows never attend to each other
  Rows mix(const ForwardPass& pass, Rows in) const override;
  void project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const override;

 private:
  Spec spec_;
  CacheLayer cache_;
};

}  // namespace brinco
