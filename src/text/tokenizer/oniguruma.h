#pragma once

#include <string>
#include <string_view>

namespace brinco::text {

// Translates a pattern of tokenizer.json, which is written for Oniguruma, to PCRE2 in UTF, UCP and multiline mode.
// Throws, naming the construct, if the two differ on it and there is no translation.
std::string oniguruma_to_pcre2(std::string_view pattern);

}  // namespace brinco::text
