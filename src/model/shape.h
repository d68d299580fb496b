#pragma once

namespace brinco {

// The sizes that every family has.
struct ModelShape {
  int layers = 0;
  int width = 0;
  int feed_forward = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int vocab = 0;
  int context = 0;
};

}  // namespace brinco
