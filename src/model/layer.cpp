#include "model/layer.h"

#include <algorithm>

namespace brinco {

PartWork& PartWork::operator+=(const PartWork& other) {
  row_parameters += other.row_parameters;
  output_parameters += other.output_parameters;
  source_parameters += other.source_parameters;
  attention_operations += other.attention_operations;
  source_operations += other.source_operations;
  expert_parameters += other.expert_parameters;
  unchosen_parameters += other.unchosen_parameters;
  state_operations += other.state_operations;
  return *this;
}

void PartNeeds::scratch(std::initializer_list<int> widths) {
  std::vector<int>& buffers = shape_.workspace.scratch;
  buffers.resize(std::max(buffers.size(), widths.size()));
  for (std::size_t i = 0; i < widths.size(); ++i) buffers[i] = std::max(buffers[i], std::data(widths)[i]);
}

void PartNeeds::product_rows(int rows) {
  shape_.workspace.product_rows = std::max(shape_.workspace.product_rows, rows);
}

CacheLayer PartNeeds::cache_layer(CacheGroup like) {
  // A window that spans the model's context, as Phi-3.5's does, never gives a page back.
  if (like.kind == CacheKind::kWindow && like.window >= shape_.context) {
    like.kind = CacheKind::kAllPositions;
    like.window = 0;
  }
  like.format = cache_format_;
  return shape_.cache.add_layer(like);
}

CacheLayer PartNeeds::temporary_cache_layer(CacheGroup like) {
  like.format = cache_format_;
  return shape_.cache.reuse_layer(like);
}

void PartNeeds::report(const LayerSizes& sizes) {
  for (const auto size : {&LayerSizes::feed_forward, &LayerSizes::heads, &LayerSizes::kv_heads, &LayerSizes::head_dim,
                          &LayerSizes::experts, &LayerSizes::experts_per_token}) {
    shape_.largest.*size = std::max(shape_.largest.*size, sizes.*size);
  }
}

}  // namespace brinco
