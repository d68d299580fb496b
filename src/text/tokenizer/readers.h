// Hugging Face's tokenizer files. Errors name the file and the field.
#pragma once

#include <filesystem>

#include "text/tokenizer/json_field.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/sentencepiece.h"

namespace brinco::text {

// The main file or files, and the added tokens that the files beside them list.
Tokenizer::Parts read_folder(const std::filesystem::path& folder);

Tokenizer::Parts read_tokenizer_json(const std::filesystem::path& file);

// The content of a .model file, into which the result points. Errors do not name the file.
SentencePieceModel read_model_file(std::string_view bytes);

// An object from spellings to ids.
PieceTable read_pieces(const JsonField& vocabulary);

// An object with `content` and options. `special` holds where the object does not say.
AddedToken read_added_token(const JsonField& token, bool special);

}  // namespace brinco::text
