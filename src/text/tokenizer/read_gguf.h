// The tokenizer inside a GGUF file.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/gguf/header.h"
#include "text/tokenizer/tokenizer.h"

namespace brinco::text {

struct GgufTokenizer {
  std::unique_ptr<Tokenizer> tokenizer;
  std::optional<Token> bos;                    // set only if BOS is added to every text
  std::vector<Token> eos;                      // every id that ends a reply
  std::vector<Token> suppressed;               // never to be generated
  std::map<std::string, std::string> by_role;  // for chat templates: the spelling of bos_token and the like
  std::vector<std::string> notices;            // for the user, about what had to be guessed
};

// Errors name the file and the key.
GgufTokenizer read_gguf(const gguf::Metadata& metadata);

}  // namespace brinco::text
