#pragma once

#include <span>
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

  // Notes a special token, which adds no text but which a stop string may spell. Call push() next. `piece` must outlive
  // this. Returns whether a stop string does spell it.
  bool push_special(std::string_view piece);

  // Whether a stop string has appeared. The text ends before it.
  bool stopped() const { return stopped_; }

  // Sets whether the next calls of push() ignore the stop strings.
  void suspend_stops(bool suspended) { suspended_ = suspended; }

  // All that push() has returned.
  std::string_view text() const { return std::string_view(text_).substr(0, released_); }

 private:
  struct Special {
    std::size_t offset;  // it came before this byte of the text
    std::string_view piece;
  };

  // A place in the text with its special tokens spelled out.
  struct Cursor {
    std::size_t offset;
    std::size_t special;  // the index of the next one
  };

  enum class Match { kNo, kSoFar, kWhole };

  std::span<const std::string> active_stops() const { return std::span(stops_).first(suspended_ ? 0 : stops_.size()); }
  std::string_view take(Cursor& cursor) const;
  Match match(std::string_view stop, Cursor cursor) const;
  std::size_t find_stops_with_specials(bool last);
  void decode(unsigned char byte);
  void abandon_character();

  std::vector<std::string> stops_;
  std::string text_;
  std::string character_;          // its first bytes
  std::vector<Special> specials_;  // those that may still become part of a stop string
  std::size_t released_ = 0;
  bool stopped_ = false;
  bool suspended_ = false;
};

}  // namespace brinco
