#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/vocabulary.h"

namespace brinco {

// Turns text into the ids that Hugging Face's `tokenizers` gives. Immutable, so thread-safe.
class Tokenizer final : public Vocabulary {
 public:
  // Reads tokenizer.json, or else vocab.json and merges.txt, or else tokenizer.model or spiece.model, together with
  // tokenizer_config.json if there is one. Throws, naming the file, when it is damaged or asks for a component or
  // option that is not supported.
  static std::unique_ptr<Tokenizer> load(const std::filesystem::path& folder);

  struct Parts;  // What a file format's reader assembles; see parts.h.
  explicit Tokenizer(Parts parts);
  ~Tokenizer() override;

  // Special tokens spelled in the text are always recognised. `add_special_tokens` adds those that the tokenizer puts
  // around every text, such as BOS. Throws, giving the byte offset, when the text is not valid UTF-8.
  // A `separator` is removed from the text after the search for added tokens, so a token that it breaks up stays text.
  std::vector<Token> encode(std::string_view text, bool add_special_tokens, std::string_view separator = {}) const;

  // The inverse of piece().
  std::optional<Token> find(std::string_view piece) const;

  int size() const override;
  std::string_view bytes(Token token) const override;
  std::string_view piece(Token token) const override;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace brinco
