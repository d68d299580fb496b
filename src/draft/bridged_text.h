#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/text_codec.h"

namespace brinco {

// The tokenizers of a target and its draft.
struct Bridge {
  TextCodec target;
  TextCodec draft;
  std::vector<Token> opening;  // what the draft expects before any text, such as its BOS
};

// One request's text in the draft's tokens, kept up as the target's tokens arrive.
//
// More text can change how the last word splits, so that word stays open and is encoded again each time. All before it
// is settled, and never looked at again. A special token that the draft lacks reads as a line break.
class BridgedText {
 public:
  // Nothing allocates until the draft's tokens have grown by `more_tokens`.
  BridgedText(Bridge& bridge, std::span<const Token> target_tokens, int more_tokens);

  void append(std::span<const Token> target_tokens);

  // How many of the target's tokens it holds.
  int target_size() const { return target_size_; }

  // Never empty, and only ever grows. Valid until append().
  std::span<const Token> settled() const { return settled_; }

  // The draft's tokens from settled token `from` on, if the target's `path` came next. Valid until the next call.
  std::span<const Token> tail(int from, std::span<const Token> path);

  // How many tokens follow the settled ones.
  int open_size() const { return open_size_; }

 private:
  void spell(std::span<const Token> target_tokens, std::string& text) const;

  Bridge& bridge_;
  std::vector<Token> settled_;
  std::string open_;
  int open_size_ = 0;
  int target_size_ = 0;
  std::string text_;
  std::vector<Token> tail_;
};

}  // namespace brinco
