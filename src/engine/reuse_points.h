#pragma once

#include <span>

#include "base/vocabulary.h"
#include "kv/prefix.h"

namespace brinco {

// Guesses a prompt's reuse points from its special tokens, so it needs no chat template. `eos` are the tokens that end
// a reply. A wrong guess costs only time.
ReusePoints find_reuse_points(std::span<const Token> prompt, std::span<const Token> eos, const Vocabulary& vocabulary);

}  // namespace brinco
