#include "kv/cache_storage.h"

namespace brinco {

CacheStorage::CacheStorage(Backend& backend, const CacheLayout& layout, const CacheSize& size)
    : backend_(backend), layout_(layout), placement_(layout.placement()) {
  for (const KvShape& shape : placement_.stores) {
    stores_.push_back(backend.allocate_kv(shape, shape.windowed ? size.window_pages : size.pages));
  }
  state_slots_.reserve(size.states);
  if (layout.has_state()) log_ = backend.allocate(layout.state_floats().log * size.log_rows);
}

void CacheStorage::write(CacheLayer layer, const Batch& batch, Rows keys, Rows values) {
  const auto [store, first_layer] = placement_.groups[layer.group];
  backend_.store_kv(keys, values, batch, first_layer + layer.layer, *stores_[store]);
}

void CacheStorage::read(CacheLayer layer, std::span<const int> slots, Rows keys, Rows values) const {
  const auto [store, first_layer] = placement_.groups[layer.group];
  backend_.load_kv(*stores_[store], first_layer + layer.layer, slots, keys, values);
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

StateView CacheStorage::state(CacheLayer layer) const {
  const CacheLayout::StateFloats before = layout_.state_floats(layer);
  return {.slots = state_slots_,
          .state_offset = before.state,
          .log = log_.get(),
          .log_offset = before.log,
          .log_stride = layout_.state_floats().log};
}

void CacheStorage::copy_slots(std::span<const SlotCopy> copies, bool windowed) {
  if (copies.empty()) return;
  for (const auto& store : stores_) {
    if (store->shape.windowed == windowed) backend_.copy_kv(copies, *store);
  }
}

void CacheStorage::add_state_slot() { state_slots_.push_back(backend_.allocate(layout_.state_floats().state)); }

void CacheStorage::copy_state(int from, int to) {
  const auto floats = static_cast<int>(layout_.state_floats().state);
  const auto whole = [&](int slot) { return Rows{state_slots_[slot].get(), 1, floats, floats}; };
  backend_.scale(whole(from), 1, whole(to), Write::kReplace);
}

}  // namespace brinco
