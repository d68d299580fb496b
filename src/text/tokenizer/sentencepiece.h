// A SentencePiece model, as a .model file or a GGUF file describes it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/parts.h"

namespace brinco::text {

// What SentencePiece writes in place of a space.
inline constexpr char kSpaceMark[] = "\u2581";

// The views need to last only until build_sentencepiece() returns.
struct SentencePieceModel {
  enum class Algorithm { kBpe, kUnigram };

  // Both formats number the types like this.
  enum class Type { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  // Where a space is put in front of the text.
  enum class DummyPrefix {
    kNone,
    kEverySection,  // at the start and after each added token, as SentencePiece and "legacy" tokenizers do
    kFirstSection,  // only at the start, and not before another space
  };

  struct Piece {
    std::string_view text;  // empty for an id without a token
    float score = 0;
    Type type = Type::kNormal;
  };

  Algorithm algorithm = Algorithm::kBpe;
  std::vector<Piece> pieces;  // by id
  bool byte_fallback = true;  // Else, or without the byte pieces, a missing character is the kUnknown piece.
  DummyPrefix dummy_prefix = DummyPrefix::kEverySection;
  bool remove_extra_whitespaces = false;
  std::string_view charsmap;      // precompiled_charsmap; may be empty
  std::optional<Token> bos, eos;  // only those that go around every text

  // T5's way in transformers: the text is cut at any whitespace, and each word gets the prefix. Overrides dummy_prefix.
  bool split_words = false;

  // SentencePiece finds user-defined pieces in the normalized text, and puts no prefix after them. Without this option
  // they are added tokens, as in a tokenizer.json, unless they hold the mark for a space.
  bool inline_user_defined = false;
};

// Control and unknown pieces become special added tokens; `parts.added.add` can change their options afterwards. Takes
// time in proportion to the vocabulary. Throws, naming the piece but no file, if the model is not consistent.
Tokenizer::Parts build_sentencepiece(const SentencePieceModel& model);

}  // namespace brinco::text
