// Attention for all the queries that share a KV head: every key is read once, then every value once.
//
// Scores lie as [page][query][32]. They are computed by index, then moved to their positions, so a guess sums in the
// very order that it would as a known token.
#pragma once

#include "backend/arithmetic.h"
#include "backend/cpu/float_block.h"
#include "backend/cpu/vector.h"

namespace brinco::cpu {

template <typename Isa, DType kType>
class HeadAttention {
 public:
  HeadAttention(const KvHead& head, const int* pages, const Query* queries, int count, float* scratch)
      : head_(head),
        pages_(pages),
        queries_(queries),
        count_(count),
        blocks_((head.dim + kBlock - 1) / kBlock),
        stride_(static_cast<std::size_t>(count) * kPanel),
        scaled_(scratch),
        sums_(scaled_ + blocks_ * stride_),
        scores_(sums_ + blocks_ * stride_) {
    first_page_ = queries[0].first / kPageTokens;
    for (const Query* query = queries; query != queries + count; ++query) {
      first_page_ = smaller(first_page_, query->first / kPageTokens);
      end_page_ = larger(end_page_, index(*query, query->last) / kPageTokens + 1);
      common_first_ = larger(common_first_, query->first);
      common_end_ = smaller(common_end_, query->direct);
    }
  }

  void run(float scale) {
    for (int q = 0; q < count_; ++q) {
      for (int b = 0; b < blocks_; ++b) {
        const float* in = queries_[q].in + b * kBlock;
        float* to = scaled_ + b * stride_ + q * kBlock;
        for (int i = 0, n = width(b); i < n; ++i) to[i] = in[i] * scale;
      }
    }
    for (int page = first_page_; page < end_page_; ++page) score_page(page);
    float totals[kMaxQueries];
    for (int q = 0; q < count_; ++q) totals[q] = exponentiate(q);
    std::memset(sums_, 0, blocks_ * stride_ * sizeof(float));
    for (int page = first_page_; page < end_page_; ++page) add_page(page);
    for (int q = 0; q < count_; ++q) {
      const Query& query = queries_[q];
      for (int position = larger(query.first, query.direct); position <= query.last; ++position) {
        const int at = index(query, position);
        add_values(at / kPageTokens, at % kPageTokens, 1, &score(q, position), q, 1);
      }
      for (int b = 0; b < blocks_; ++b) {
        const float* sums = sums_ + b * stride_ + q * kPanel;
        for (int i = 0, n = width(b); i < n; ++i) query.out[b * kBlock + i] = sums[i] / totals[q];
      }
    }
  }

 private:
  using Block = FloatBlock<Isa, kType>;
  using Floats = typename Isa::Floats;
  static constexpr int kLanes = sizeof(Floats) / sizeof(float);
  static constexpr int kPagesAhead = 2;

  static int index(const Query& query, int position) {
    return position < query.direct ? position : query.hops[position - query.direct];
  }
  int width(int block) const { return smaller(kBlock, head_.dim - block * kBlock); }
  float* page_scores(int page) const { return scores_ + (page - first_page_) * stride_; }
  float& score(int q, int at) const { return page_scores(at / kPageTokens)[q * kPanel + at % kPageTokens]; }
  const std::byte* keys(int page) const { return head_.keys + pages_[page] * head_.page_bytes; }
  const std::byte* values(int page) const { return keys(smaller(page, end_page_ - 1)) + head_.tile_bytes; }

  void score_page(int page) {
    const int next = page + kPagesAhead;
    const std::byte* ahead = next < end_page_ ? keys(next) : values(first_page_ + next - end_page_);
    std::memset(page_scores(page), 0, stride_ * sizeof(float));
    Block::multiply(keys(page), head_.dim, scaled_, stride_, count_, page_scores(page), ahead);
  }

  void add_bias(int q, int first, int end) {
    const Query& query = queries_[q];
    const float* lowest = query.bias - query.reach;
    const int most = 2 * query.reach + 1 - kPageTokens;
    int offset = query.reach + first * kPageTokens - query.position;
    float* at = page_scores(first) + q * kPanel;
    for (const std::size_t stride = stride_; first < end; ++first, at += stride, offset += kPageTokens) {
      const float* bias = lowest + larger(0, smaller(offset, most));
#pragma GCC unroll 8
      for (int i = 0; i < kPageTokens; i += kLanes) store(at + i, load<Floats>(at + i) + load<Floats>(bias + i));
    }
  }

  // Turns a query's scores into weights, and returns their total.
  float exponentiate(int q) {
    const Query& query = queries_[q];
    // An index is never below its position, so ascending moves overwrite nothing that is still needed.
    for (int at = larger(query.first, query.direct); at <= query.last; ++at) score(q, at) = score(q, index(query, at));
    const int first = query.first / kPageTokens;
    const int end = query.last / kPageTokens + 1;
    if (query.bias != nullptr) add_bias(q, first, end);
    // Masking replaces the score, since a masked slot may hold NaN.
    float* head = page_scores(first) + q * kPanel;
    float* tail = page_scores(end - 1) + q * kPanel;
    for (int i = 0; i < query.first % kPageTokens; ++i) head[i] = -__builtin_inff();
    for (int i = query.last % kPageTokens + 1; i < kPageTokens; ++i) tail[i] = -__builtin_inff();

    constexpr int kVectors = kPageTokens / kLanes;
    Floats peaks[kVectors];
    for (Floats& peak : peaks) peak = broadcast<Floats>(query.sink);
    for (const float* at = head; at <= tail; at += stride_) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const auto scores = load<Floats>(at + v * kLanes);
        peaks[v] = scores > peaks[v] ? scores : peaks[v];
      }
    }
    for (int v = 1; v < kVectors; ++v) peaks[0] = peaks[v] > peaks[0] ? peaks[v] : peaks[0];
    float highest = peaks[0][0];
    for (int i = 1; i < kLanes; ++i) highest = peaks[0][i] > highest ? peaks[0][i] : highest;

    Floats totals[kSumLanes / kLanes] = {};
    for (float* at = head; at <= tail; at += stride_) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const auto weights = exp_f32<Floats, typename Isa::Bits>(load<Floats>(at + v * kLanes) - highest);
        totals[v % (kSumLanes / kLanes)] += weights;
        store(at + v * kLanes, weights);
      }
    }
    float lanes[kSumLanes];
    std::memcpy(lanes, totals, sizeof lanes);
    return fold_lanes(lanes) + exp_f32(query.sink - highest);
  }

  void add_values(int page, int slot, int slots, const float* weights, int q, int queries) {
    const std::byte* ahead = values(page + kPagesAhead);
    for (int b = 0; b < blocks_; ++b) {
      const int offset = b * Block::kBytes + slot * Block::kLine;
      Block::multiply(values(page) + offset, slots, weights, stride_, queries, sums_ + b * stride_ + q * kPanel,
                      ahead + offset);
    }
  }

  // Adds the values of a page that queries read directly. Slots that all queries of a tile see are read once for the
  // tile. Each query adds the slots before and after those separately.
  void add_page(int page) {
    const int start = page * kPageTokens;
    const int stop = start + kPageTokens;
    const auto add = [&](int from, int to, int q, int queries) {
      if (from < to) add_values(page, from - start, to - from, &score(q, from), q, queries);
    };
    if (start >= common_first_ && stop <= common_end_) return add(start, stop, 0, count_);
    for (int group = 0; group < count_; group += Isa::kTileRows) {
      const int end = smaller(count_, group + Isa::kTileRows);
      int from = start;
      int to = stop;
      for (int q = group; q < end; ++q) from = larger(from, queries_[q].first), to = smaller(to, queries_[q].direct);
      if (from >= to) from = to = start;
      for (int q = group; q < end; ++q) add(larger(start, queries_[q].first), from, q, 1);
      add(from, to, group, end - group);
      for (int q = group; q < end; ++q) add(larger(to, queries_[q].first), smaller(stop, queries_[q].direct), q, 1);
    }
  }

  const KvHead& head_;
  const int* pages_;
  const Query* queries_;
  int count_;
  int blocks_;
  std::size_t stride_;
  float* scaled_;  // the queries, [block][query][32]
  float* sums_;    // the results, likewise
  float* scores_;
  int first_page_ = 0;
  int end_page_ = 0;
  int common_first_ = 0;  // the positions that every query reads directly
  int common_end_ = 1 << 30;
};

template <typename Isa>
struct AttentionKernels {
  static void attend(const KvHead& head, const int* pages, const Query* queries, int count, float scale,
                     float* scratch) {
    if (head.type == DType::kF16)
      return HeadAttention<Isa, DType::kF16>(head, pages, queries, count, scratch).run(scale);
    HeadAttention<Isa, DType::kF32>(head, pages, queries, count, scratch).run(scale);
  }

  static void store_kv(const KvHead& head, int slot, const float* key, const float* value) {
    if (head.type == DType::kF16) return store_as<std::uint16_t>(head, slot, key, value);
    store_as<float>(head, slot, key, value);
  }

 private:
  template <typename Stored>
  BRINCO_INLINE static void narrow(const float* from, int count, Stored* to) {
    using Floats = typename Isa::Floats;
    constexpr int kLanes = sizeof(Floats) / sizeof(float);
    int i = 0;
    if constexpr (sizeof(Stored) == 2) {
      for (; i + kLanes <= count; i += kLanes) Isa::store_halves(to + i, load<Floats>(from + i));
      for (; i < count; ++i) to[i] = to_half(from[i]);
    } else {
      for (; i < count; ++i) to[i] = from[i];
    }
  }

  template <typename Stored>
  static void store_as(const KvHead& head, int slot, const float* key, const float* value) {
    std::byte* tile = head.keys + slot / kPageTokens * head.page_bytes;
    auto* keys = reinterpret_cast<Stored*>(tile) + slot % kPageTokens;
    auto* values = reinterpret_cast<Stored*>(tile + head.tile_bytes) + slot % kPageTokens * kPanel;
    for (int first = 0; first < head.dim; first += kBlock) {
      const int count = smaller(kBlock, head.dim - first);
      Stored column[kBlock];
      narrow(key + first, count, column);
      for (int i = 0; i < count; ++i) keys[(first + i) * kPageTokens] = column[i];
      narrow(value + first, count, values + first * kPageTokens);
    }
  }
};

}  // namespace brinco::cpu
