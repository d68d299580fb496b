// The steps before and after the model, named as in `tokenizers` and independent of any file format.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace brinco::text {

// A part of the text. It is valid UTF-8, and never empty when a step receives it.
struct Fragment {
  bool at_start() const { return start_bytes > 0; }

  Fragment part(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), std::clamp(start_bytes, begin, end) - begin};
  }

  void prepend(std::string_view prefix) {
    text.insert(0, prefix);
    if (at_start()) start_bytes += prefix.size();
  }

  std::string text;
  // The number of leading bytes that came from the first character of the whole text. It is 0 in later fragments.
  std::size_t start_bytes = 0;
};

// The longest replacement that a step may insert for one match or character.
inline constexpr std::size_t kMaxContentBytes = 256;

// Rewrites the text between added tokens.
using Normalizer = std::function<void(Fragment&)>;

Normalizer unicode_normalizer(NormalForm form);
Normalizer lowercase_normalizer();
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string content);
Normalizer strip_normalizer(bool left, bool right);

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Splits a fragment into words and appends them. The model never merges tokens across words.
using PreTokenizer = std::function<void(Fragment&&, std::vector<Fragment>&)>;

enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };
enum class PrependScheme { kAlways, kFirst, kNever };

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert);
PreTokenizer whitespace_pre_tokenizer();
PreTokenizer digits_pre_tokenizer(bool individual_digits);
PreTokenizer thousands_pre_tokenizer();  // splits each number as thousands separators would: 1, 234, 567
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);
PreTokenizer metaspace_pre_tokenizer(std::string replacement, PrependScheme scheme, bool split);

// Turns one token's spelling into the bytes that it stands for.
using Decoder = std::function<std::string(std::string)>;

Decoder byte_level_decoder();
Decoder byte_fallback_decoder();
Decoder replace_decoder(std::string pattern, std::string content);  // The pattern must not be empty.

}  // namespace brinco::text
