// GGUF does not store how a BPE tokenizer prepares text, only a name for it: tokenizer.ggml.pre. This is the table of
// those names.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/tokenizer/parts.h"

namespace brinco::text {

struct GgufScheme {
  // How the vocabulary spells text.
  enum class Spelling {
    kBytes,       // GPT-2's alphabet of 256 characters
    kSpaceMarks,  // as it is, but with U+2581 for a space, and byte tokens for unknown characters
    kCharacters,  // as it is
  };

  // Splits that are not a regular expression.
  enum class Rule { kSingleDigits, kThousands, kDropWhitespace, kBeforeSpaceMarks };

  // A string is a regular expression, whose matches and the gaps between them become words.
  using Split = std::variant<std::string, Rule>;

  std::vector<std::string_view> names;
  std::vector<Split> splits;  // each divides the words of the one before
  Spelling spelling = Spelling::kBytes;
  bool nfc = false;
  bool lowercase = false;
  std::optional<std::pair<std::string, std::string>> replace;  // a regular expression, and what replaces its matches
  bool leading_space = false;                                  // with kSpaceMarks: the text starts with a space
  bool ignore_merges = false;
  bool bos = false;  // the default for add_bos_token
};

std::optional<GgufScheme> find_gguf_scheme(std::string_view name);

// Fills in the normalizers, pre-tokenizers and decoders.
void add_steps(const GgufScheme& scheme, Tokenizer::Parts& parts);

}  // namespace brinco::text
