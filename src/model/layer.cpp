#include "model/layer.h"

#include <algorithm>

namespace brinco {

void PartNeeds::scratch(std::initializer_list<int> widths) {
  std::vector<int>& buffers = shape_.workspace.scratch;
  buffers.resize(std::max(buffers.size(), widths.size()));
  for (std::size_t i = 0; i < widths.size(); ++i) buffers[i] = std::max(buffers[i], std::data(widths)[i]);
}

void PartNeeds::product_rows(int rows) {
  shape_.workspace.product_rows = std::max(shape_.workspace.product_rows, rows);
}

CacheLayer PartNeeds::cache_layer(CacheGroup like) {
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
