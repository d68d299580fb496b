#include "engine/scheduler.h"

#include <algorithm>

namespace brinco {
namespace {

// Starts only as many as there are rows for, so that a later one can find an earlier one's prefix in the cache. An
// encoder's rows count too, so a step reads at most one long source.
void admit(std::span<Demand> demands, KvCache& cache, int max_rows) {
  int rows = 0;
  int promised_pages = 0;
  for (Demand& demand : demands) {
    if (!demand.kv->holds_pages()) {
      const int pages = ceil_div(static_cast<int>(demand.source.size()), kPageTokens) +
                        ceil_div(demand.unread() + demand.sure_guesses + 1, kPageTokens);
      if (rows >= max_rows || (rows > 0 && pages > cache.pool().available() - promised_pages)) return;
      if (!cache.open(*demand.kv, demand.tokens.first(demand.reusable), demand.source)) return;
      if (!cache.reserve(*demand.kv, 1) && !demand.kv->holds_pages()) return;
      demand.reused = demand.kv->depth() - demand.kv->unencoded();
    }
    rows += demand.kv->unencoded() + demand.unread() + demand.sure_guesses;
    promised_pages += demand.unread() / kPageTokens;
  }
}

}  // namespace

int plan_pass(std::span<Demand> demands, KvCache& cache, int max_rows, int chunk) {
  admit(demands, cache, max_rows);
  int rows_left = max_rows;
  const auto rows_of = [](const Demand& demand, int trunk) {
    return trunk + (demand.decoding() ? demand.sure_guesses : 0);
  };
  const auto grant = [&](Demand& demand, int trunk) {
    const int rows = rows_of(demand, trunk);
    if (trunk == 0 || rows > rows_left) return;
    for (Demand* youngest = &demands.back(); !cache.reserve(*demand.kv, rows); --youngest) {
      if (youngest == &demand) return;
      if (youngest->trunk > 0) rows_left += rows_of(*youngest, youngest->trunk);
      youngest->trunk = 0;
      cache.close(*youngest->kv);
    }
    demand.trunk = trunk;
    rows_left -= rows;
  };
  for (Demand& demand : demands) {
    if (demand.kv->holds_pages() && demand.decoding()) grant(demand, 1);
  }
  for (Demand& demand : demands) {
    if (!demand.kv->holds_pages() || demand.decoding()) continue;
    grant(demand, std::min({demand.unread() - (demand.replying ? 1 : 0), chunk, rows_left}));
  }
  return rows_left;
}

}  // namespace brinco
