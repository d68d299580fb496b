// Tokens that end a reply although a model's files may not list them. As in llama.cpp, they are known by their
// spelling.
#pragma once

#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace brinco::text {

// Whether a token with this spelling ends a text or a turn. Some spellings count only for a special token, because
// they are ordinary text in other vocabularies.
bool is_end_spelling(std::string_view piece, bool special);

// The tokens that follow a filled-in middle, such as <|file_sep|>. Empty unless the vocabulary has the markers for
// fill-in-the-middle prompts.
std::vector<Token> infill_end_tokens(const Tokenizer& tokenizer);

}  // namespace brinco::text
