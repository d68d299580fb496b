// T5's positions: each head learns a bias for each bucket of distances between a query and a key.
#pragma once

#include <memory>
#include <string>

#include "base/config_values.h"
#include "model/weights.h"

namespace brinco {

// Keys on both sides of a query share the buckets in an encoder. A decoder gives them all to earlier keys.
enum class BiasDirection { kBidirectional, kCausal };

// Owns a RelativeBias, with an entry for each distance in place of buckets.
struct BiasTable {
  std::unique_ptr<Buffer> table;
  int reach = 0;

  RelativeBias view() const { return {table.get(), reach}; }
};

// `name` is a tensor of [buckets, heads].
BiasTable load_relative_bias(const ConfigValues& config, Weights& weights, const std::string& name, int heads,
                             BiasDirection direction);

}  // namespace brinco
