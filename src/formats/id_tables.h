// Some heads have a table of token ids, stored as 64-bit integers. Stores present it as floats, which hold every id
// exactly.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace brinco {

inline bool is_id_table(const std::string& tensor) {
  return tensor == "d2t" || tensor == "masked_embedding.token_ordering";
}

// read_stored(to) copies the `count` integers.
template <typename ReadStored>
void read_ids_as_floats(std::size_t count, void* out, const ReadStored& read_stored) {
  std::vector<std::int64_t> ids(count);
  read_stored(ids.data());
  std::ranges::transform(ids, static_cast<float*>(out), [](std::int64_t id) { return static_cast<float>(id); });
}

}  // namespace brinco
