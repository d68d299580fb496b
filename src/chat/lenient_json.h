// Reads JSON as models write it: possibly unfinished, and with small slips.
#pragma once

#include <string>
#include <string_view>

namespace brinco::chat {

// A value as far as it has been read. When its text has grown, reading goes on from `size`.
struct LenientValue {
  enum class State { kWhole, kUnfinished, kBroken };
  State state = State::kUnfinished;
  std::string json;      // valid JSON is copied as it stands; a longer text only ever appends to this
  std::string closing;   // the brackets and the quote that are open, with the innermost last
  std::size_t size = 0;  // bytes of the text that were read
  char quote = '\0';     // that began the open string

  // For the parts of other syntaxes that JSON lacks.
  enum class Part { kOther, kKey, kRawValue };
  Part part = Part::kOther;
  std::size_t part_start = 0;
  std::string key;
};

// It mends single quotes, keys without quotes, Python's True, False and None, trailing commas, and control characters
// or unknown escapes in strings. It does not check the grammar, so the result must still be parsed.
//
// The functions that return a bool return false if they need more text.
class LenientReader {
 public:
  // The text begins with what `value` has read so far.
  LenientReader(std::string_view text, LenientValue& value) : text_(text), value_(value) {}

  // Calls `read_next` until the value or the text ends. It returns false if it needs more text.
  template <typename ReadNext>
  void read(const ReadNext& read_next) {
    using State = LenientValue::State;
    while (!rest().empty() && value_.state == State::kUnfinished && read_next()) {
      if (value_.closing.empty() && value_.state == State::kUnfinished) value_.state = State::kWhole;
    }
  }

  // Reads a bracket, a separator, a word or a character of a string.
  bool read_json_part();

  std::string_view rest() const { return text_.substr(value_.size); }

  // The first byte after `size` bytes and any whitespace, or 0 if it has not come yet.
  char next_after(std::size_t size) const;

  // Whether the innermost value is an object, and a key may come next.
  bool before_key() const;

  // Consumes `size` bytes, and writes `json` in their place.
  bool replace(std::size_t size, std::string_view json);
  bool refuse();

 private:
  bool copy(std::size_t size) { return replace(size, rest().substr(0, size)); }
  bool read_comma();
  bool read_word();
  bool read_character();
  bool read_escape();

  std::string_view text_;
  LenientValue& value_;
};

// Reads the object, list or string at the start of `text`, from where `value` stopped.
void read_lenient_json(std::string_view text, LenientValue& value);
LenientValue read_lenient_json(std::string_view text);

// The text as it stands between the quotes of a JSON string.
std::string json_escaped(std::string_view text);

}  // namespace brinco::chat
