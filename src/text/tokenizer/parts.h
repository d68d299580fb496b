#pragma once

#include <memory>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/word_model.h"

namespace brinco {

// The components of a tokenizer, independent of the file format. To add a format, write a function that fills this in.
// To add an algorithm, implement WordModel. Steps run in the order of their lists.
struct Tokenizer::Parts {
  text::AddedTokens added;
  std::vector<text::Normalizer> normalizers;
  std::vector<Token> whole_pieces;  // pieces of the model that are matched literally in the normalized text
  std::vector<text::PreTokenizer> pre_tokenizers;
  std::unique_ptr<const text::WordModel> model;
  std::vector<Token> prefix, suffix;  // added around the text if add_special_tokens is set
  std::vector<text::Decoder> decoders;
};

}  // namespace brinco
