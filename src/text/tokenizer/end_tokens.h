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

// Whether the token closes only one of a reply's messages, as <|end|> does in gpt-oss. It must then not end the reply,
// whatever the model's files say.
bool ends_only_a_message(const Tokenizer& tokenizer, Token token);

// The tokens at which a model stops to wait for the result of a call, and the one that ends gpt-oss's other replies.
std::vector<Token> call_end_tokens(const Tokenizer& tokenizer);

// The tokens that follow a filled-in middle, such as <|file_sep|>. Empty unless the vocabulary has the markers for
// fill-in-the-middle prompts.
std::vector<Token> infill_end_tokens(const Tokenizer& tokenizer);

}  // namespace brinco::text
