// Tokenizers for tests of the core, which cannot link the real ones.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/text_codec.h"

namespace brinco::testing {

// Takes the longest piece at each point, and skips a byte that begins none.
inline void encode_longest_first(const Vocabulary& vocabulary, std::string_view text, std::vector<Token>& out) {
  while (!text.empty()) {
    Token best = 0;
    std::size_t length = 0;
    for (Token id = 0; id < vocabulary.size(); ++id) {
      const std::string_view piece = vocabulary.piece(id);
      if (piece.size() > length && text.starts_with(piece)) best = id, length = piece.size();
    }
    if (length > 0) out.push_back(best);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
}

// Pieces that begin with "<|" are special.
class ToyTokenizer final : public Vocabulary {
 public:
  // With `adds_space`, every text is read as if it began with a space, as SentencePiece does.
  explicit ToyTokenizer(std::vector<std::string> pieces, bool adds_space = false)
      : pieces_(std::move(pieces)), adds_space_(adds_space) {
    text_.reserve(4096);
  }

  int size() const override { return static_cast<int>(pieces_.size()); }
  std::string_view bytes(Token token) const override { return piece(token).starts_with("<|") ? "" : piece(token); }
  std::string_view piece(Token token) const override { return pieces_[token]; }

  // This tokenizer must outlive the result.
  TextCodec codec() {
    return {*this, size(), [this](std::string_view text, std::vector<Token>& out) {
              encoded_bytes += text.size();
              encode_longest_first(*this, text_.assign(adds_space_ ? " " : "").append(text), out);
            }};
  }

  std::size_t encoded_bytes = 0;

 private:
  std::vector<std::string> pieces_;
  bool adds_space_;
  std::string text_;
};

// A vocabulary like `pieces`, but for every `step`th token: some become two tokens' text, some half of one, and some a
// part of a character or a special token.
inline std::vector<std::string> respelled(const std::vector<std::string>& pieces, int step) {
  std::vector<std::string> others = pieces;
  for (std::size_t id = step - 1, count = 0; id < pieces.size(); id += step, ++count) {
    const std::string& next = pieces[(id + 1) % pieces.size()];
    const std::size_t half = next.size() / 2;
    const std::string choices[] = {pieces[id] + next, next.substr(0, half),
                                   next.substr(half), pieces[id] + next.substr(0, half),
                                   "\xE2\x82",        "<|end|>"};
    others[id] = choices[count % std::size(choices)];
  }
  return others;
}

}  // namespace brinco::testing
