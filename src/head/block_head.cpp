#include "head/block_head.h"

#include <algorithm>

namespace brinco {
namespace {

class BlockHead final : public Head {
 public:
  BlockHead(const ModelShape& target, BlockHeadSpec spec);

  void read(const ForwardPass& pass, Rows taps) const override;
  Rows step(const ForwardPass& pass, std::span<const int> depths) const override;
  Rows transition(const ForwardPass& pass, Rows state, Token previous) const override;

 private:
  // Scratch buffers. The feed-forward uses only the first.
  enum Scratch { kProjected, kAttended, kKernels, kWeighted, kConvolved };

  void store(const ForwardPass& pass, int layer, Rows in) const;
  void attend(const ForwardPass& pass, int layer, Rows in, Rows out, Write write) const;
  void convolve(const ForwardPass& pass, const BlockConvolutions& pair, int which, Rows x, Rows out, Write write) const;
  template <typename Part>
  void add_sublayer(const ForwardPass& pass, const Norm& norm, const std::optional<BlockConvolutions>& around,
                    const Part& part) const;

  BlockHeadSpec spec_;
  std::vector<CacheLayer> cache_;
};

BlockHead::BlockHead(const ModelShape& target, BlockHeadSpec spec)
    : Head(target, spec.width, spec.taps, std::move(spec.output)), spec_(std::move(spec)) {
  const AttentionSizes& heads = spec_.attention;
  PartNeeds part_needs = needs();
  part_needs.scratch({heads.qkv_width(), heads.query_width()});
  part_needs.scratch({spec_.width + spec_.block.rank, spec_.block.rank});
  part_needs.report({.heads = heads.heads, .kv_heads = heads.kv_heads, .head_dim = heads.head_dim});
  PartWork work;
  read_parameters_ = spec_.fuse.parameters();
  for (BlockLayer& layer : spec_.layers) {
    cache_.push_back(part_needs.cache_layer({.kv_heads = heads.kv_heads, .head_dim = heads.head_dim}));
    layer.mlp->declare(part_needs);
    work += layer.mlp->work();
    work += {.row_parameters = layer.query.parameters() + layer.key_value.parameters() + layer.output.parameters(),
             .attention_operations = 4.0 * heads.query_width()};
    read_parameters_ += layer.key_value.parameters();
    if (!layer.around_mlp) continue;
    part_needs.scratch({0, 0, layer.around_mlp->projection.outputs, spec_.width, spec_.width});
    work.row_parameters += 2 * layer.around_mlp->projection.parameters();
  }
  block_ = spec_.block;
  block_.successors = spec_.transition.successors.get();
  shape_.layers = static_cast<int>(spec_.layers.size());
  shape_.workspace.rope = spec_.ropes.width();
  finish_shape(work, shape_.cache.bytes_per_position() - target.cache.bytes_per_position());
}

void BlockHead::store(const ForwardPass& pass, int layer, Rows in) const {
  const int width = spec_.attention.key_width();
  const Rows both = pass.workspace.scratch(kProjected, in.count, 2 * width);
  const Rows keys = both.columns(0, width);
  spec_.layers[layer].key_value.apply(pass.backend, in, both, Write::kReplace);
  pass.backend.normalise(spec_.layers[layer].key_norm, keys, keys);
  pass.backend.rotate(keys, pass.workspace.rope(in.count));
  pass.cache.write(cache_[layer], pass.batch, keys, both.columns(width, width));
}

void BlockHead::read(const ForwardPass& pass, Rows taps) const {
  const Rows context = pass.workspace.residual(taps.count);
  spec_.fuse.apply(pass.backend, taps, context, Write::kReplace);
  pass.backend.normalise(spec_.context_norm, context, context);
  spec_.ropes.write_turns(pass);
  for (int layer = 0; layer < shape_.layers; ++layer) store(pass, layer, context);
}

// The batch by which a layer's rows attend. Unless it is causal, all see what their block's last row does.
const Batch& sight_of_blocks(const ForwardPass& pass, const BlockLayer& layer) {
  Batch& batch = pass.workspace.copy_of(pass.batch);
  for (const Batch::Segment& block : batch.segments) {
    const int last_row = block.first_row + block.rows - 1;
    const int first = layer.window > 0 ? std::max(0, batch.positions[block.first_row] - layer.window) : 0;
    for (int row = block.first_row; row <= last_row; ++row) {
      if (!layer.causal) {
        batch.rows[row] = batch.rows[last_row];
        batch.positions[row] = batch.positions[last_row];
      }
      batch.rows[row].first = first;
    }
  }
  return batch;
}

void BlockHead::attend(const ForwardPass& pass, int layer, Rows in, Rows out, Write write) const {
  const BlockLayer& weights = spec_.layers[layer];
  store(pass, layer, in);
  const Rows queries = pass.workspace.scratch(kProjected, in.count, spec_.attention.query_width());
  const Rows attended = pass.workspace.scratch(kAttended, in.count, queries.width);
  weights.query.apply(pass.backend, in, queries, Write::kReplace);
  pass.backend.normalise(weights.query_norm, queries, queries);
  pass.backend.rotate(queries, pass.workspace.rope(in.count));
  pass.cache.attend(cache_[layer], sight_of_blocks(pass, weights), queries, spec_.attention.usual_scale(), {}, nullptr,
                    attended);
  weights.output.apply(pass.backend, attended, out, write);
}

// A row's result is the sum, over the taps, of the row that lies so far back times the tap's weights for this row.
void BlockHead::convolve(const ForwardPass& pass, const BlockConvolutions& pair, int which, Rows x, Rows out,
                         Write write) const {
  const int taps = static_cast<int>(pair.bases.size()) / 2;
  const int groups = pair.projection.outputs / (2 * taps);
  const Rows kernels = pass.workspace.scratch(kKernels, x.count, pair.projection.outputs);
  const Rows weighted = pass.workspace.scratch(kWeighted, x.count, x.width);
  for (int tap = 0; tap < taps; ++tap) {
    const int number = which * taps + tap;
    pass.backend.multiply(*spec_.spread, pair.bases[number].get(), kernels.columns(number * groups, groups), weighted,
                          Write::kReplace);
    for (const Batch::Segment& block : pass.batch.segments) {
      if (block.rows <= tap) continue;
      const auto rows_from = [&](Rows all, int first) {
        return all.from(block.first_row + first).top(block.rows - tap);
      };
      const Rows earlier = rows_from(x, 0);
      pass.backend.activate(Activation::kIdentity, rows_from(weighted, tap), &earlier);
      pass.backend.scale(rows_from(weighted, tap), 1, rows_from(out, tap), tap == 0 ? write : Write::kAdd);
    }
  }
}

template <typename Part>
void BlockHead::add_sublayer(const ForwardPass& pass, const Norm& norm, const std::optional<BlockConvolutions>& around,
                             const Part& part) const {
  const int rows = pass.batch.size();
  const Rows residual = pass.workspace.residual(rows);
  const Rows in = pass.workspace.normalised(rows);
  pass.backend.normalise(norm, residual, in);
  if (!around) return part(in, residual, Write::kAdd);
  const Rows convolved = pass.workspace.scratch(kConvolved, rows, spec_.width);
  const Rows update = pass.workspace.branch(rows);
  around->projection.apply(pass.backend, in, pass.workspace.scratch(kKernels, rows, around->projection.outputs),
                           Write::kReplace);
  convolve(pass, *around, 0, in, convolved, Write::kReplace);
  part(convolved, update, Write::kReplace);
  convolve(pass, *around, 1, update, residual, Write::kAdd);
}

Rows BlockHead::step(const ForwardPass& pass, std::span<const int> /*depths*/) const {
  const Rows residual = pass.workspace.residual(pass.batch.size());
  pass.backend.embed(*spec_.embedding.matrix, pass.batch.tokens, residual, Write::kReplace);
  if (spec_.embedding_scale != 1) pass.backend.scale(residual, spec_.embedding_scale, residual, Write::kReplace);
  spec_.ropes.write_turns(pass);
  for (int number = 0; number < shape_.layers; ++number) {
    const BlockLayer& layer = spec_.layers[number];
    add_sublayer(pass, layer.attention_norm, layer.around_attention,
                 [&](Rows in, Rows out, Write write) { attend(pass, number, in, out, write); });
    add_sublayer(pass, layer.mlp_norm, layer.around_mlp,
                 [&](Rows in, Rows out, Write write) { layer.mlp->apply(pass, in, out, write); });
  }
  const Rows states = pass.workspace.normalised(residual.count);
  pass.backend.normalise(spec_.final_norm, residual, states);
  return states;
}

Rows BlockHead::transition(const ForwardPass& pass, Rows state, Token previous) const {
  const BlockTransition& weights = spec_.transition;
  const Rows both = pass.workspace.scratch(kProjected, 1, spec_.width + block_.rank);
  const Rows predecessor = both.columns(spec_.width, block_.rank);
  const Rows factor = pass.workspace.scratch(kAttended, 1, block_.rank);
  pass.backend.embed(*weights.predecessors, {&previous, 1}, predecessor, Write::kReplace);
  if (weights.of_state) {
    weights.of_state->apply(pass.backend, state, factor, Write::kReplace);
  } else if (weights.gate) {
    pass.backend.scale(state, 1, both.columns(0, spec_.width), Write::kReplace);
    weights.gate->apply(pass.backend, both, factor, Write::kReplace);
  } else {
    return predecessor;
  }
  pass.backend.activate(weights.gate ? Activation::kSigmoid : Activation::kIdentity, factor, &predecessor);
  return factor;
}

}  // namespace

std::unique_ptr<Head> make_block_head(const ModelShape& target, BlockHeadSpec spec) {
  return std::make_unique<BlockHead>(target, std::move(spec));
}

}  // namespace brinco
