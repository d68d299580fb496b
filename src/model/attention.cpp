#include "model/attention.h"

#include <cmath>

namespace brinco {
namespace {

// The scratch buffers of both mixers.
constexpr int kProjectionsBuffer = 0;
constexpr int kAttendedBuffer = 1;

struct Projections {
  Rows all;
  Rows queries;
  Rows keys;
  Rows values;
};

Projections projections_in(const Workspace& workspace, const AttentionSizes& sizes, int rows) {
  const Rows all = workspace.scratch(kProjectionsBuffer, rows, sizes.qkv_width());
  return {.all = all,
          .queries = all.columns(0, sizes.query_width()),
          .keys = all.columns(sizes.query_width(), sizes.key_width()),
          .values = all.columns(sizes.query_width() + sizes.key_width(), sizes.key_width())};
}

void declare_attention(PartNeeds& needs, const AttentionSizes& sizes) {
  needs.scratch({sizes.qkv_width(), sizes.query_width()});
  needs.report({.heads = sizes.heads, .kv_heads = sizes.kv_heads, .head_dim = sizes.head_dim});
}

// A multiply and an add for each query column, once for the score and once for the value.
double operations_per_position(const AttentionSizes& sizes) { return 4.0 * sizes.query_width(); }

// The rope may be narrower than a head. The rest of each head is then left alone.
void rotate_heads(const ForwardPass& pass, Rows heads, int head_dim, RopeColumns rope) {
  Backend& backend = pass.backend;
  const Rows turns = pass.workspace.rope(heads.count).columns(rope.first, rope.width);
  if (turns.width == head_dim) return backend.rotate(heads, turns);
  for (int first = 0; first < heads.width; first += head_dim) backend.rotate(heads.columns(first, turns.width), turns);
}

Rows attend_to_cache(const ForwardPass& pass, CacheLayer layer, Rows queries, float scale, const BiasTable* bias,
                     const Buffer* sinks = nullptr) {
  const Rows attended = pass.workspace.scratch(kAttendedBuffer, queries.count, queries.width);
  pass.cache.attend(layer, pass.batch, queries, scale, bias != nullptr ? bias->view() : RelativeBias{}, sinks,
                    attended);
  return attended;
}

}  // namespace

float AttentionSizes::usual_scale() const { return 1 / std::sqrt(static_cast<float>(head_dim)); }

void SelfAttention::declare(PartNeeds& needs) {
  declare_attention(needs, spec_.sizes);
  cache_ = needs.cache_layer({.kind = spec_.window > 0 ? CacheKind::kWindow : CacheKind::kAllPositions,
                              .kv_heads = spec_.sizes.kv_heads,
                              .head_dim = spec_.sizes.head_dim,
                              .window = spec_.window});
}

PartWork SelfAttention::work() const {
  return {.row_parameters = spec_.qkv.parameters() + spec_.output.parameters(),
          .output_parameters = spec_.output.parameters(),
          .attention_operations = operations_per_position(spec_.sizes)};
}

// One product gives the queries too. They wait in scratch space for mix().
void SelfAttention::store(const ForwardPass& pass, Rows in) const {
  const AttentionSizes& sizes = spec_.sizes;
  const auto [all, queries, keys, values] = projections_in(pass.workspace, sizes, in.count);
  spec_.qkv.apply(pass.backend, in, all, Write::kReplace);
  if (spec_.keys_as_values) pass.backend.scale(keys, 1, values, Write::kReplace);
  if (spec_.value_norm) pass.backend.normalise(*spec_.value_norm, values, values);
  if (spec_.query_norm) pass.backend.normalise(*spec_.query_norm, queries, queries);
  if (spec_.key_norm) pass.backend.normalise(*spec_.key_norm, keys, keys);
  if (spec_.rope) {
    if (spec_.query_rope) rotate_heads(pass, queries, sizes.head_dim, *spec_.query_rope);
    const Rows queries_and_keys = all.columns(0, sizes.query_width() + sizes.key_width());
    rotate_heads(pass, spec_.query_rope ? keys : queries_and_keys, sizes.head_dim, *spec_.rope);
  }
  pass.cache.write(cache_, pass.batch, keys, values);
}

Rows SelfAttention::mix(const ForwardPass& pass, Rows in) const {
  const Rows queries = projections_in(pass.workspace, spec_.sizes, in.count).queries;
  return attend_to_cache(pass, cache_, queries, spec_.scale, spec_.bias.get(), spec_.sinks.get());
}

void SelfAttention::project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const {
  spec_.output.apply(pass.backend, mixed, out, write);
}

PartWork SharedAttention::work() const {
  return {.row_parameters = spec_.query.parameters() + spec_.output.parameters(),
          .output_parameters = spec_.output.parameters(),
          .attention_operations = spec_.owner->work().attention_operations};
}

Rows SharedAttention::mix(const ForwardPass& pass, Rows in) const {
  const SelfAttention::Spec& shared = spec_.owner->spec_;
  const Rows queries = projections_in(pass.workspace, shared.sizes, in.count).queries;
  spec_.query.apply(pass.backend, in, queries, Write::kReplace);
  pass.backend.normalise(spec_.query_norm, queries, queries);
  if (shared.rope) rotate_heads(pass, queries, shared.sizes.head_dim, *shared.rope);
  return attend_to_cache(pass, spec_.owner->cache_, queries, shared.scale, shared.bias.get());
}

void SharedAttention::project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const {
  spec_.output.apply(pass.backend, mixed, out, write);
}

void SourceAttention::declare(PartNeeds& needs) {
  declare_attention(needs, spec_.sizes);
  const CacheGroup group{
      .kind = CacheKind::kSource, .kv_heads = spec_.sizes.kv_heads, .head_dim = spec_.sizes.head_dim};
  cache_ = spec_.in_encoder ? needs.temporary_cache_layer(group) : needs.cache_layer(group);
}

PartWork SourceAttention::work() const {
  return {.row_parameters = spec_.query.parameters() + spec_.output.parameters(),
          .output_parameters = spec_.output.parameters(),
          .source_parameters = spec_.key_value.parameters(),
          .source_operations = operations_per_position(spec_.sizes)};
}

void SourceAttention::read_source(const ForwardPass& pass, Rows states) const {
  const Projections projections = projections_in(pass.workspace, spec_.sizes, states.count);
  const Rows keys_and_values = projections.keys.columns(0, 2 * spec_.sizes.key_width());
  spec_.key_value.apply(pass.backend, states, keys_and_values, Write::kReplace);
  pass.cache.write(cache_, pass.batch, projections.keys, projections.values);
}

Rows SourceAttention::mix(const ForwardPass& pass, Rows in) const {
  const Rows queries = projections_in(pass.workspace, spec_.sizes, in.count).queries;
  spec_.query.apply(pass.backend, in, queries, Write::kReplace);
  return attend_to_cache(pass, cache_, queries, spec_.scale, spec_.bias.get());
}

void SourceAttention::project(const ForwardPass& pass, Rows mixed, Rows out, Write write) const {
  spec_.output.apply(pass.backend, mixed, out, write);
}

}  // namespace brinco
