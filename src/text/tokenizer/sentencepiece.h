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
  // If false, or if there are no byte pieces, a character outside the vocabulary becomes the kUnknown piece.
  bool byte_fallback = true;
  DummyPrefix dummy_prefix = DummyPrefix::kEverySection;
  bool remove_extra_whitespaces = false;
  std::string_view charsmap;      // precompiled_charsmap; may be empty
  std::optional<Token> bos, eos;  // set only if they are added to every text

  // What transformers does for T5: split the text at whitespace, and give each word the prefix. Overrides dummy_prefix.
  bool split_words = false;

  // If true, user-defined pieces are matched in the normalized text and no prefix follows them, as in SentencePiece. If
  // false, they are added tokens, as in a tokenizer.json, unless they contain the space mark.
  bool inline_user_defined = false;
};

// Control and unknown pieces become special added tokens; `parts.added.add` can change their options afterwards. Takes
// time in proportion to the vocabulary. Throws, naming the piece but no file, if the model is not consistent.
Tokenizer::Parts build_sentencepiece(const SentencePieceModel& model);

}  // namespace brinco::text
