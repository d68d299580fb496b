#include "kv/cache_storage.h"

namespace brinco {

CacheStorage::CacheStorage(Backend& backend, const CacheLayout& layout, int pages)
    : backend_(backend), layout_(layout), placement_(layout.placement()) {
  for (const KvShape& shape : placement_.stores) stores_.push_back(backend.allocate_kv(shape, pages));
}

void CacheStorage::write(CacheLayer layer, const Batch& batch, Rows keys, Rows values) {
  const auto [store, first_layer] = placement_.groups[layer.group];
  backend_.store_kv(keys, values, batch, first_layer + layer.layer, *stores_[store]);
}

void CacheStorage::attend(CacheLayer layer, const Batch& batch, Rows queries, float scale, RelativeBias bias,
                          const Buffer* sinks, Rows out) const {
  const CacheGroup& group = layout_.groups()[layer.group];
  const auto [store, first_layer] = placement_.groups[layer.group];
  const Attention attention{.layer = first_layer + layer.layer,
                            .scale = scale,
                            .window = group.window,
                            .over_source = group.kind == CacheKind::kSource,
                            .bias = bias,
                            .sinks = sinks};
  backend_.attend(queries, batch, attention, *stores_[store], out);
}

void CacheStorage::copy_slots(std::span<const SlotCopy> copies) {
  if (copies.empty()) return;
  for (const auto& store : stores_) backend_.copy_kv(copies, *store);
}

}  // namespace brinco
