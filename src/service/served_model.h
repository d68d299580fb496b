#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "brinco/engine.h"

namespace brinco::service {

// Token spellings and fill-in-the-middle prompts for the routes. Immutable, so thread-safe.
class ServedModel {
 public:
  explicit ServedModel(const Engine& engine);

  const Engine& engine() const { return engine_; }

  // What the token adds to a reply, or for a special token its spelling.
  std::string_view spelling(Token token) const;

  // The text of these tokens, with special tokens spelled out. It may end inside a character.
  std::string decode(std::span<const Token> tokens) const;

  bool fills_middle() const { return fill_.has_value(); }

  // The prompt that asks for the text between a prefix and a suffix. Only if fills_middle().
  std::vector<Token> fill_prompt(const Prompt& prefix, const std::string& suffix) const;

  // The prompt's own markers, which also end a middle. Separators such as <|file_sep|> are among the model's EOS.
  const std::vector<Token>& fill_ends() const { return fill_ends_; }

 private:
  struct FillTokens {
    Token prefix;
    Token suffix;
    std::optional<Token> middle;  // a model without one takes the suffix first
  };

  void find_fill_tokens();
  std::vector<Token> encode_continuation(const std::string& text) const;

  const Engine& engine_;
  bool adds_space_ = false;     // in front of a text, as SentencePiece does
  std::vector<Token> opening_;  // what the tokenizer puts before a text
  std::optional<FillTokens> fill_;
  std::vector<Token> fill_ends_;
};

}  // namespace brinco::service
