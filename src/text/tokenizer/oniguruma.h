#pragma once

#include <string>
#include <string_view>

namespace brinco::text {

// Patterns in tokenizer.json are written for Oniguruma. Returns one that means the same to PCRE2 in UTF, UCP and
// multiline mode. Throws, naming the construct, where the two differ and there is no translation.
std::string oniguruma_to_pcre2(std::string_view pattern);

}  // namespace brinco::text
