#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace brinco {

// Turns tokens' bytes into text that is safe to show at once: whole UTF-8 characters, and no part of a stop string.
// Each maximal run of bytes that starts a character but does not finish it becomes U+FFFD.
class TextStream {
 public:
  TextStream(std::vector<std::string> stops, int expected_tokens);

  // Returns the text that has become certain, valid until the next call. With `last`, nothing is held back.
  std::string_view push(std::string_view bytes, bool last);

  // Whether a stop string has appeared. The text ends before it.
  bool stopped() const { return stopped_; }

  // All that push() has returned.
  std::string_view text() const { return std::string_view(text_).substr(0, released_); }

 private:
  void decode(unsigned char byte);
  void abandon_character();

  std::vector<std::string> stops_;
  std::string text_;
  std::string character_;  // its first bytes
  std::size_t released_ = 0;
  bool stopped_ = false;
};

}  // namespace brinco
