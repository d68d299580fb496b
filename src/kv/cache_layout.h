// What a model keeps in its cache, and how much memory that takes.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace brinco {

// Which keys and values a row attends to.
enum class CacheKind {
  kAllPositions,  // every position of its sequence, up to its own
  kWindow,        // the last CacheGroup::window of those positions
  kSource,        // every token of its sequence's source, which an encoder has read
};

// Layers whose caches have the same kind, shape and format.
struct CacheGroup {
  CacheKind kind = CacheKind::kAllPositions;
  int kv_heads = 0;
  int head_dim = 0;
  int window = 0;  // for kWindow: how many positions a row sees, its own included
  DType format = DType::kF16;
  int layers = 0;  // counted by CacheLayout

  KvShape shape() const { return {layers, kv_heads, head_dim, format}; }
  std::size_t bytes_per_token() const { return shape().bytes_per_token(); }
};

// One layer's place in a CacheLayout.
struct CacheLayer {
  int group = 0;
  int layer = 0;  // within the group
};

// A model's cache groups, and their placement in a backend's stores.
//
// All groups draw their page numbers from one pool, and groups with the same heads and format share a store. A page
// holds either a sequence's own tokens or a source's, never both, so source groups overlay the other groups' layers in
// that store. Window groups keep every position.
class CacheLayout {
 public:
  struct Placement {
    std::vector<KvShape> stores;
    struct Group {
      int store;
      int first_layer;
    };
    std::vector<Group> groups;
  };

  CacheLayout() = default;

  // One group that keeps all positions.
  explicit CacheLayout(const KvShape& shape);

  // Adds a layer to the group that matches `like` in all but its layer count. The group is created if need be.
  CacheLayer add_layer(const CacheGroup& like);

  // The first layer of the matching group, which is added only if there is no such group.
  CacheLayer reuse_layer(const CacheGroup& like);

  // Overrides the format of every group.
  void set_format(DType format);

  std::span<const CacheGroup> groups() const { return groups_; }
  Placement placement() const;

  // The memory that one token's share of a page takes, over all stores.
  std::size_t bytes_per_token() const;

  // The fewest pages that hold any one request of up to `context` tokens.
  int pages_for_context(int context) const;

 private:
  int find_or_add(const CacheGroup& like);

  std::vector<CacheGroup> groups_;
};

}  // namespace brinco
