#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/checkpoint.h"

namespace brinco::service {

// What the routes need to know of a model's text. Immutable, so thread-safe.
class ServedModel {
 public:
  ServedModel(const Checkpoint& checkpoint, int context, bool has_encoder);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  int context() const { return context_; }
  bool has_encoder() const { return has_encoder_; }
  int vocabulary_size() const { return checkpoint_.vocabulary().size(); }

  // Whether the chat template has a place for tools.
  bool takes_tools() const { return takes_tools_; }

  // What the token adds to a reply, as Vocabulary::bytes, for any id.
  std::string_view bytes(Token token) const;

  // The same, but a special token is spelled out.
  std::string_view spelling(Token token) const;

  // The text that tokenises to these, special ones included. It may end inside a character.
  std::string decode(std::span<const Token> tokens) const;

  bool fills_middle() const { return fill_.has_value(); }

  // The prompt that asks for what lies between the two. Only if fills_middle().
  std::vector<Token> fill_prompt(const Prompt& prefix, const std::string& suffix) const;

  // The tokens that end a middle, besides the model's EOS.
  const std::vector<Token>& fill_ends() const { return fill_ends_; }

 private:
  struct FillTokens {
    Token prefix;
    Token suffix;
    std::optional<Token> middle;  // a model without one takes the suffix first
  };

  void find_fill_tokens();
  std::vector<Token> encode_continuation(const std::string& text) const;

  const Checkpoint& checkpoint_;
  int context_;
  bool has_encoder_;
  bool takes_tools_;
  bool adds_space_ = false;     // in front of a text, as SentencePiece does
  std::vector<Token> opening_;  // what the tokenizer puts before a text
  std::optional<FillTokens> fill_;
  std::vector<Token> fill_ends_;
};

}  // namespace brinco::service
