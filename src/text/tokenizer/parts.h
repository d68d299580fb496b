#pragma once

#include <memory>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/word_model.h"

namespace brinco {

// A tokenizer, whatever file described it. Another format is another function that fills this in, and another
// algorithm is another WordModel. Steps run in the order of their lists.
struct Tokenizer::Parts {
  text::AddedTokens added;
  std::vector<text::Normalizer> normalizers;
  std::vector<Token> whole_pieces;  // of the model; taken out of the normalized text as they are spelled
  std::vector<text::PreTokenizer> pre_tokenizers;
  std::unique_ptr<const text::WordModel> model;
  std::vector<Token> prefix, suffix;  // put around a text on request
  std::vector<text::Decoder> decoders;
};

}  // namespace brinco
