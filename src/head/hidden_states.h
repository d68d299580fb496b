#pragma once

#include "model/layer.h"

namespace brinco {

// A hidden state for each position, kept as a cache group. For a known token it is the target's. For a row of a head's
// step it is the head's own estimate, until the target's pass overwrites it. Both calls use scratch buffer 0.
class HiddenStates {
 public:
  HiddenStates() = default;
  HiddenStates(PartNeeds& needs, int width);

  void write(const ForwardPass& pass, Rows states) const;

  // Each row gets the state of the position before its own. At position 0 it gets its own.
  void read_previous(const ForwardPass& pass, Rows out) const;

 private:
  int half_ = 0;  // a state lies in a key and a value of this width
  CacheLayer cache_;
};

}  // namespace brinco
