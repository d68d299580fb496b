#include "kv/cache_layout.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "batch/token_tree.h"
#include "kv/prefix.h"

namespace brinco {
namespace {

// The most rows that a bounded cache must reserve for one sequence at once.
constexpr int kPassRows = 128;

// For each request of the full context: its own window and that of its prompt's end.
constexpr int kWindowsPerContext = 2;

// Likewise its own state, and snapshots of its system message, its prompt and the turn before.
constexpr int kStatesPerContext = 4;

// Many short requests need more windows and states than a few long ones. Each kind gets at least this share of the
// memory that the pages take.
constexpr double kShortRequestShare = 0.25;

// Snapshots are searched one by one. This is four for each row of a pass.
constexpr int kMostStates = 4 * kPassRows;

// The log has rows for the guesses of a pass, for the longest accepted path, and for a usual path in each slot.
constexpr int kSharedLogRows = kPassRows + kMaxGuesses + 1;
constexpr int kLogRowsPerState = 4;

// A state is copied as one row, whose width is an int.
constexpr std::size_t kMostStateFloats = std::size_t{1} << 30;

// Each layer's floats begin on a cache line.
std::size_t aligned_floats(int floats) { return std::size_t{16} * ceil_div(floats, 16); }

}  // namespace

CacheLayout::CacheLayout(const KvShape& shape)
    : groups_{{.kv_heads = shape.heads, .head_dim = shape.head_dim, .format = shape.type, .layers = shape.layers}} {}

int CacheLayout::find_or_add(CacheGroup like) {
  for (int i = 0; i < std::ssize(groups_); ++i) {
    like.layers = groups_[i].layers;
    if (groups_[i] == like) return i;
  }
  groups_.emplace_back(like).layers = 0;
  return static_cast<int>(groups_.size()) - 1;
}

CacheLayer CacheLayout::add_layer(const CacheGroup& like) {
  const int group = find_or_add(like);
  const int layer = groups_[group].layers++;
  if (state_floats().state > kMostStateFloats) {
    fail("the recurrent layers' state for one request is over the limit of ", kMostStateFloats, " values");
  }
  return {group, layer};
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
    if (group.kind == CacheKind::kState) {
      placement.groups.push_back({-1, 0});
      continue;
    }
    const auto fits = [&](const KvShape& store) {
      return store.heads == group.kv_heads && store.head_dim == group.head_dim && store.type == group.format &&
             store.windowed == group.shape().windowed;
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

int CacheLayout::window() const {
  int widest = 0;
  for (const CacheGroup& group : groups_) widest = std::max(widest, group.window);
  return widest;
}

// A window need not begin where a page does.
int CacheLayout::window_pages() const { return window() == 0 ? 0 : ceil_div(window() + kReuseSlack, kPageTokens) + 1; }

int CacheLayout::window_pages_in_pass() const { return window() == 0 ? 0 : window_pages() + kPassRows / kPageTokens; }

CacheLayout::StateFloats CacheLayout::state_floats(CacheLayer before) const {
  StateFloats floats;
  for (int i = 0; i < std::ssize(groups_); ++i) {
    const int layers = i == before.group ? before.layer : groups_[i].layers;
    floats.state += layers * aligned_floats(groups_[i].state_floats);
    floats.log += layers * aligned_floats(groups_[i].log_floats);
    if (i == before.group) break;
  }
  return floats;
}

CacheSize CacheLayout::size_for(int pages, int contexts) const {
  const double short_request_bytes = kShortRequestShare * static_cast<double>(bytes({.pages = pages}));
  // A sequence has a page for each of its window pages and for its state, so more than `pages` of those are of no use.
  const auto pool_size = [&](double for_contexts, const CacheSize& one) {
    const double wanted = std::max(for_contexts, short_request_bytes / static_cast<double>(bytes(one)));
    return contexts == 0 ? pages : static_cast<int>(std::min<double>(pages, wanted));
  };
  CacheSize size{.pages = pages};
  if (window() > 0) {
    const double other_windows = static_cast<double>(contexts) * kWindowsPerContext - 1;
    size.window_pages = pool_size(window_pages_in_pass() + other_windows * window_pages(), {.window_pages = 1});
  }
  if (has_state()) {
    size.states = std::min(kMostStates, pool_size(static_cast<double>(contexts) * kStatesPerContext, {.states = 1}));
    size.log_rows = kSharedLogRows + kLogRowsPerState * size.states;
  }
  return size;
}

int CacheLayout::most_sequences(const CacheSize& size, int tokens) const {
  const int states = has_state() ? size.states : std::numeric_limits<int>::max();
  const int window_pages_each = std::min(window_pages(), ceil_div(tokens, kPageTokens));
  return window_pages_each == 0 ? states : std::min(states, size.window_pages / window_pages_each);
}

std::size_t CacheLayout::store_bytes(bool windowed) const {
  std::size_t bytes = 0;
  for (const KvShape& store : placement().stores) bytes += store.windowed == windowed ? store.bytes_per_token() : 0;
  return bytes;
}

std::size_t CacheLayout::bytes(const CacheSize& size) const {
  const StateFloats floats = state_floats();
  return (store_bytes(false) * size.pages + store_bytes(true) * size.window_pages) * kPageTokens +
         (floats.state * size.states + floats.log * size.log_rows) * sizeof(float);
}

std::size_t CacheLayout::bytes_per_token() const { return store_bytes(false); }

std::size_t CacheLayout::bytes_per_sequence() const { return bytes({.window_pages = window_pages(), .states = 1}); }

std::size_t CacheLayout::sequence_bytes(int tokens) const {
  const int window_tokens = std::min(tokens, window_pages() * kPageTokens);
  return store_bytes(false) * tokens + store_bytes(true) * window_tokens + bytes({.states = 1});
}

int CacheLayout::pages_for_context(int context) const {
  // A source does not share its last page with the reply.
  const bool has_source = std::ranges::count(groups_, CacheKind::kSource, &CacheGroup::kind) > 0;
  return ceil_div(context, kPageTokens) + (has_source ? 1 : 0);
}

}  // namespace brinco
