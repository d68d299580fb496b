#include "engine/scheduler.h"

#include <algorithm>
#include <limits>

namespace brinco {
namespace {

// A pass with a prompt in it may take this many times as long as its replies alone. Passes of that length are already
// bound by arithmetic, so longer ones would read no faster, and only space the others' tokens further apart.
constexpr double kLongestPass = 3;
constexpr int kRowStep = 8;

// Behind a long prompt, this many waiting requests are looked at for a short one.
constexpr int kLookAhead = 8;

// A twin of the long prompt never counts, and so waits to find it in the cache.
bool overtakes(int unread, int ahead, int max_rows) { return ahead > max_rows && 2 * unread < ahead; }

// Starts only as many as there are rows for, so that a later one can find an earlier one's prefix in the cache. An
// encoder's rows count too, so a step reads at most one long source. Returns what the oldest reader has left to read.
int admit(std::span<Demand> demands, KvCache& cache, int max_rows) {
  int rows = 0;
  int promised_pages = 0;
  int ahead = 0;
  int overtaking_rows = 0;
  int passed_over = 0;
  for (Demand& demand : demands) {
    if (!demand.kv->holds_pages()) {
      const int pages = KvCache::pages_needed(demand.source, demand.unread() + demand.sure_guesses + 1);
      if (rows > 0 && pages > cache.pool().available() - promised_pages) break;
      if (rows >= max_rows) {
        if (overtaking_rows >= max_rows || passed_over == kLookAhead) break;
        const int uncached = cache.prefill_rows(demand.tokens, demand.reusable, demand.source, demand.kv->tenant());
        if (!overtakes(uncached, ahead, max_rows)) {
          ++passed_over;
          continue;
        }
      }
      if (!cache.open(*demand.kv, demand.tokens.first(demand.reusable), demand.source)) break;
      if (!cache.reserve(*demand.kv, 1) && !demand.kv->holds_pages()) break;
      demand.reused = demand.kv->depth() - demand.kv->unencoded();
    }
    const int pending = demand.kv->unencoded() + demand.unread();
    if (!demand.decoding() && overtakes(pending, ahead, max_rows)) overtaking_rows += pending;
    if (!demand.decoding() && ahead == 0) ahead = demand.unread();
    rows += pending + demand.sure_guesses;
    promised_pages += demand.unread() / kPageTokens;
  }
  return ahead;
}

}  // namespace

int reading_rows(std::span<const Demand> demands, const CostModel& costs, int max_rows) {
  PassLoad load;
  int depth = -1;
  for (const Demand& demand : demands) {
    if (demand.decoding()) {
      load.add(1, demand.kv->depth());
    } else if (depth < 0) {
      depth = demand.kv->depth();
    }
  }
  if (load.rows == 0 || depth < 0) return max_rows;
  const double longest = kLongestPass * costs.seconds(load);
  // Whole tiles of rows, and enough of them that a prompt makes headway whatever the costs are.
  int rows = ceil_div(load.rows + 2 * kRowStep, kRowStep) * kRowStep - load.rows;
  const auto seconds = [&](int reading) {
    PassLoad mixed = load;
    mixed.add(reading, depth, 0);
    return costs.seconds(mixed);
  };
  while (rows < max_rows && seconds(rows + kRowStep) <= longest) rows += kRowStep;
  return std::min(rows, max_rows);
}

int plan_pass(std::span<Demand> demands, KvCache& cache, const PassLimits& limits) {
  const int ahead = admit(demands, cache, limits.rows);
  int rows_left = limits.rows;
  const auto rows_of = [](const Demand& demand, int trunk) {
    return trunk + (demand.decoding() ? demand.sure_guesses : 0);
  };
  const auto grant = [&](Demand& demand, int trunk) {
    const int rows = rows_of(demand, trunk);
    if (trunk <= 0 || rows > rows_left) return 0;
    for (Demand* youngest = &demands.back(); !cache.reserve(*demand.kv, rows); --youngest) {
      if (youngest == &demand) return 0;
      if (youngest->trunk > 0) rows_left += rows_of(*youngest, youngest->trunk);
      youngest->trunk = 0;
      youngest->preempted = youngest->preempted || youngest->kv->holds_pages();
      cache.close(*youngest->kv);
    }
    demand.trunk = trunk;
    rows_left -= rows;
    return trunk;
  };
  for (Demand& demand : demands) {
    if (demand.kv->holds_pages() && demand.decoding()) grant(demand, 1);
  }

  const auto read = [&](int rows, int most_unread) {
    int granted = 0;
    for (Demand& demand : demands) {
      if (!demand.kv->holds_pages() || demand.decoding() || demand.trunk > 0 || demand.unread() > most_unread) continue;
      const int wanted = demand.unread() - (demand.replying ? 1 : 0);
      granted += grant(demand, std::min({wanted, limits.chunk, rows - granted, rows_left}));
    }
    return granted;
  };
  const int reading = std::min(limits.reading, rows_left);
  const int overtaken = ahead > limits.rows ? read(reading / 2, (ahead - 1) / 2) : 0;
  read(reading - overtaken, std::numeric_limits<int>::max());
  return rows_left;
}

}  // namespace brinco
