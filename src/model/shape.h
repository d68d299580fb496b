#pragma once

#include <span>

#include "brinco/token.h"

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
  bool overflows_f16 = false;  // then its cache holds f32 unless told otherwise

  // With an encoder, `layers` are the decoder's, and its first row holds the start token.
  int encoder_layers = 0;
  Token start_token = 0;

  bool has_encoder() const { return encoder_layers > 0; }
};

// A prompt as a model takes it.
struct PromptParts {
  std::span<const Token> source;   // what the encoder reads, if there is one
  std::span<const Token> opening;  // what the reply goes on from
};

// The parts point into both arguments.
inline PromptParts split_prompt(const ModelShape& shape, std::span<const Token> prompt) {
  return shape.has_encoder() ? PromptParts{prompt, {&shape.start_token, 1}} : PromptParts{{}, prompt};
}

}  // namespace brinco
