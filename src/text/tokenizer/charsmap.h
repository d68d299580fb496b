#pragma once

#include <string_view>

#include "text/tokenizer/steps.h"

namespace brinco::text {

// SentencePiece's precompiled_charsmap, applied as the Precompiled step of `tokenizers` does. Throws if it is damaged.
Normalizer charsmap_normalizer(std::string_view charsmap);

}  // namespace brinco::text
