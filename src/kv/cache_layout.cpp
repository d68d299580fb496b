#include "kv/cache_layout.h"

#include <algorithm>

namespace brinco {

CacheLayout::CacheLayout(const KvShape& shape)
    : groups_{{.kv_heads = shape.heads, .head_dim = shape.head_dim, .format = shape.type, .layers = shape.layers}} {}

int CacheLayout::find_or_add(const CacheGroup& like) {
  for (int i = 0; i < std::ssize(groups_); ++i) {
    const CacheGroup& group = groups_[i];
    if (group.kind == like.kind && group.window == like.window && group.kv_heads == like.kv_heads &&
        group.head_dim == like.head_dim && group.format == like.format) {
      return i;
    }
  }
  groups_.emplace_back(like).layers = 0;
  return static_cast<int>(groups_.size()) - 1;
}

CacheLayer CacheLayout::add_layer(const CacheGroup& like) {
  const int group = find_or_add(like);
  return {group, groups_[group].layers++};
}

CacheLayer CacheLayout::reuse_layer(const CacheGroup& like) {
  const int group = find_or_add(like);
  groups_[group].layers = std::max(groups_[group].layers, 1);
  return {group, 0};
}

void CacheLayout::set_format(DType format) {
  for (CacheGroup& group : groups_) group.format = format;
}

CacheLayout::Placement CacheLayout::placement() const {
  struct LayersInUse {
    int by_sequence = 0;
    int by_source = 0;
  };
  Placement placement;
  std::vector<LayersInUse> in_use;  // for each store
  for (const CacheGroup& group : groups_) {
    const auto fits = [&](const KvShape& store) {
      return store.heads == group.kv_heads && store.head_dim == group.head_dim && store.type == group.format;
    };
    const auto store = static_cast<int>(std::ranges::find_if(placement.stores, fits) - placement.stores.begin());
    if (store == std::ssize(placement.stores)) {
      placement.stores.push_back(group.shape());
      in_use.emplace_back();
    }
    int& used = group.kind == CacheKind::kSource ? in_use[store].by_source : in_use[store].by_sequence;
    placement.groups.push_back({store, used});
    used += group.layers;
    placement.stores[store].layers = std::max(placement.stores[store].layers, used);
  }
  return placement;
}

std::size_t CacheLayout::bytes_per_token() const {
  std::size_t bytes = 0;
  for (const KvShape& store : placement().stores) bytes += store.bytes_per_token();
  return bytes;
}

int CacheLayout::pages_for_context(int context) const {
  // A source does not share its last page with the reply.
  const bool has_source = std::ranges::count(groups_, CacheKind::kSource, &CacheGroup::kind) > 0;
  return ceil_div(context, kPageTokens) + (has_source ? 1 : 0);
}

}  // namespace brinco
