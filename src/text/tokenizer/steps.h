// The steps before and after the model, named as in `tokenizers` and independent of any file format.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace brinco::text {

// A stretch of the text, in valid UTF-8, and not empty when a step receives it.
struct Fragment {
  bool at_start() const { return lead > 0; }

  Fragment part(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), std::clamp(lead, begin, end) - begin};
  }

  void prepend(std::string_view prefix) {
    text.insert(0, prefix);
    if (at_start()) lead += prefix.size();
  }

  std::string text;
  std::size_t lead = 0;  // How many of its first bytes stem from the first character of the whole text.
};

// The most that a step may put in the place of one match or character.
inline constexpr std::size_t kMaxContentBytes = 256;

// Rewrites the text between added tokens.
using Normalizer = std::function<void(Fragment&)>;

Normalizer unicode_normalizer(NormalForm form);
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string content);
Normalizer strip_normalizer(bool left, bool right);

// Cuts a fragment into words, across which the model never merges, and appends them.
using PreTokenizer = std::function<void(Fragment&&, std::vector<Fragment>&)>;

enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };
enum class PrependScheme { kAlways, kFirst, kNever };

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert);
PreTokenizer whitespace_pre_tokenizer();
PreTokenizer digits_pre_tokenizer(bool individual_digits);
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);
PreTokenizer metaspace_pre_tokenizer(std::string replacement, PrependScheme scheme, bool split);

// Turns one token's spelling into the bytes that it stands for.
using Decoder = std::function<std::string(std::string)>;

Decoder byte_level_decoder();
Decoder byte_fallback_decoder();
Decoder replace_decoder(std::string pattern, std::string content);  // The pattern must not be empty.

}  // namespace brinco::text
