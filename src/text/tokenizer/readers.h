// Hugging Face's tokenizer files. Errors name the file and the field.
#pragma once

#include <filesystem>

#include "text/tokenizer/json_field.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/sentencepiece.h"

namespace brinco::text {

// Reads the folder's tokenizer, with the added tokens that its other files list.
Tokenizer::Parts read_folder(const std::filesystem::path& folder);

Tokenizer::Parts read_tokenizer_json(const std::filesystem::path& file);

// Parses the content of a .model file. The result points into `bytes`. Errors do not name the file.
SentencePieceModel read_model_file(std::string_view bytes);

// Reads an object that maps spellings to ids.
PieceTable read_pieces(const JsonField& vocabulary);

// Reads an object with `content` and options. `special` is the default for its "special" member.
AddedToken read_added_token(const JsonField& token, bool special);

}  // namespace brinco::text
