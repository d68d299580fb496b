// What a model keeps in its cache, and how much memory that takes.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace brinco {

// What a layer keeps of a sequence.
enum class CacheKind {
  kAllPositions,  // keys and values of every position
  kWindow,        // those of the last CacheGroup::window positions
  kSource,        // those of every token of the sequence's source, which an encoder has read
  kState,         // a recurrent state, and a row of the log for each guess (StateStep)
};

// Layers whose caches have the same kind, shape and format.
struct CacheGroup {
  CacheKind kind = CacheKind::kAllPositions;
  int kv_heads = 0;
  int head_dim = 0;
  int window = 0;  // for kWindow: how many positions a row sees, its own included
  DType format = DType::kF16;
  int layers = 0;        // counted by CacheLayout
  int state_floats = 0;  // for kState: of one layer's state
  int log_floats = 0;    // for kState: of one layer's row of the log

  bool operator==(const CacheGroup&) const = default;
  KvShape shape() const { return {layers, kv_heads, head_dim, format, kind == CacheKind::kWindow}; }
  std::size_t bytes_per_token() const { return shape().bytes_per_token(); }
};

// One layer's place in a CacheLayout.
struct CacheLayer {
  int group = 0;
  int layer = 0;  // within the group
};

// An amount of each thing that a cache has a pool of.
struct CacheSize {
  int pages = 0;  // of all positions and of sources; they also form the prefix trie, even if they hold no layer
  int window_pages = 0;
  int states = 0;
  int log_rows = 0;

  CacheSize operator+(const CacheSize& other) const {
    return {pages + other.pages, window_pages + other.window_pages, states + other.states, log_rows + other.log_rows};
  }
};

// A model's cache groups, and their placement in a backend's stores.
//
// Groups with the same heads and format share a store, but windows have stores and page numbers of their own. All
// windows are held as far back as the widest. A page holds either a sequence's own tokens or a source's, never both, so
// source groups overlay the other groups' layers in their store. The states of all layers lie end to end in a slot.
class CacheLayout {
 public:
  struct Placement {
    std::vector<KvShape> stores;
    struct Group {
      int store;  // -1 for kState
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

  // The widest window, or 0 if no layer has one.
  int window() const;

  // The most window pages that a sequence holds between passes, and during one.
  int window_pages() const;
  int window_pages_in_pass() const;

  // The floats of a slot and of a row of the log that come before a layer's. The default gives those of all layers.
  struct StateFloats {
    std::size_t state = 0;
    std::size_t log = 0;
  };
  StateFloats state_floats(CacheLayer before = {.group = -1}) const;
  bool has_state() const { return state_floats().state > 0; }

  // The pools of a cache of `pages` pages, which is meant for `contexts` requests of the full context or more shorter
  // ones. With 0 contexts, only the pages limit how many sequences it holds.
  CacheSize size_for(int pages, int contexts) const;

  // How many sequences of that length its windows and states are enough for.
  int most_sequences(const CacheSize& size, int tokens) const;

  // The memory of a cache of that size, once all of it has been used.
  std::size_t bytes(const CacheSize& size) const;

  // What each token adds to a sequence's memory for good, and the most that its windows and its state take besides.
  std::size_t bytes_per_token() const;
  std::size_t bytes_per_sequence() const;

  // The memory of one sequence of that length.
  std::size_t sequence_bytes(int tokens) const;

  // The keys and values of one position in all layers, windows included.
  std::size_t bytes_per_position() const { return store_bytes(false) + store_bytes(true); }

  // The fewest pages that hold any one request of up to `context` tokens.
  int pages_for_context(int context) const;

 private:
  int find_or_add(CacheGroup like);
  std::size_t store_bytes(bool windowed) const;

  std::vector<CacheGroup> groups_;
};

}  // namespace brinco
