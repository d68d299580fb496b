#include "model/relative_bias.h"

#include <algorithm>
#include <cstdlib>

#include "base/math.h"

namespace brinco {
namespace {

constexpr int kMaxBuckets = 1024;
constexpr int kMaxDistance = 4096;

// Half of the buckets hold one distance each, and the rest widen geometrically up to `max_distance`. Some distances lie
// exactly on an edge, so each step rounds to a float as it does in transformers.
int bucket_of(int distance, int buckets, int max_distance) {
  const int exact = buckets / 2;
  if (distance < exact) return distance;
  const auto logarithm = static_cast<float>(log_f64(static_cast<float>(distance) / static_cast<float>(exact)));
  const auto whole = static_cast<float>(log_f64(static_cast<double>(max_distance) / exact));
  return std::min(buckets - 1, exact + static_cast<int>(logarithm / whole * static_cast<float>(buckets - exact)));
}

}  // namespace

BiasTable load_relative_bias(const ConfigValues& config, Weights& weights, const std::string& name, int heads,
                             BiasDirection direction) {
  const int buckets = config.count("relative_attention_num_buckets", 32, kMaxBuckets);
  const int max_distance = config.count("relative_attention_max_distance", 128, kMaxDistance);
  if (buckets < 4) config.refuse("relative_attention_num_buckets", "must be at least 4");
  if (max_distance <= buckets / 2) {
    config.refuse("relative_attention_max_distance", "must be over half of relative_attention_num_buckets");
  }
  const std::vector<float> learned = weights.values(name, {buckets, heads});

  const int reach = max_distance + kPageTokens - 1;
  const int width = 2 * reach + 1;
  std::vector<float> table(static_cast<std::size_t>(heads) * width);
  for (int offset = -reach; offset <= reach; ++offset) {
    const int bucket = direction == BiasDirection::kCausal
                           ? bucket_of(std::max(0, -offset), buckets, max_distance)
                           : (offset > 0 ? buckets / 2 : 0) + bucket_of(std::abs(offset), buckets / 2, max_distance);
    for (int head = 0; head < heads; ++head) table[head * width + reach + offset] = learned[bucket * heads + head];
  }
  return {weights.buffer(table), reach};
}

}  // namespace brinco
