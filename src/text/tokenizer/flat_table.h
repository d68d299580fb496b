#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace brinco::text {

// An open-addressing hash table. With std::unordered_map, pointer chasing took half of a tokenizer's loading time. Keys
// must be below 2^63. A key may occur several times, so it can be the hash of a longer value.
template <typename Value>
class FlatTable {
 public:
  // Invalidates the pointers that find() has returned.
  void insert(std::uint64_t key, Value value) {
    if (2 * ++count_ > slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.key != kFree) place(slot);
      }
    }
    place({key, value});
  }

  template <typename Accept>
  const Value* find(std::uint64_t key, const Accept& accept) const {
    for (std::size_t at = first_slot(key); slots_[at].key != kFree; at = next(at)) {
      if (slots_[at].key == key && accept(slots_[at].value)) return &slots_[at].value;
    }
    return nullptr;
  }

  const Value* find(std::uint64_t key) const {
    return find(key, [](const Value&) { return true; });
  }

  Value* find(std::uint64_t key) { return const_cast<Value*>(std::as_const(*this).find(key)); }

  std::size_t size() const { return count_; }

 private:
  static constexpr std::uint64_t kFree = ~std::uint64_t{0};

  struct Slot {
    std::uint64_t key = kFree;
    Value value{};
  };

  // Multiplying by the golden ratio spreads keys that differ little, such as pairs of ids.
  std::size_t first_slot(std::uint64_t key) const { return ((key * 0x9E3779B97F4A7C15) >> 32) * slots_.size() >> 32; }
  std::size_t next(std::size_t at) const { return (at + 1) & (slots_.size() - 1); }

  void place(const Slot& slot) {
    std::size_t at = first_slot(slot.key);
    while (slots_[at].key != kFree) at = next(at);
    slots_[at] = slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);  // A power of two, and at most half in use.
  std::size_t count_ = 0;
};

}  // namespace brinco::text
