// Translates the notations in which models write calls into JSON, a byte at a time, so that one matcher serves all.
//
// A translator passes on JSON as early as it can. While it holds bytes back, it makes sure that at least one reading of
// them is legal, so it adds no dead end, unless the schema demands a name or a text that the notation cannot spell.
#pragma once

#include <cstdint>
#include <string_view>

#include "schema/reply_rules.h"
#include "schema/states.h"

namespace brinco::schema {

// Receives the JSON. put() and takes() return false for bytes that are not legal there.
class JsonSink {
 public:
  virtual bool put(std::string_view json) = 0;
  virtual bool takes(std::string_view json) = 0;  // as put(), but changes nothing
  virtual Position position() const = 0;

  bool put_byte(char byte) { return put({&byte, 1}); }

  // For the inside of a string. They add the escapes.
  bool put_text(std::string_view text);
  bool takes_text(std::string_view text);

 protected:
  ~JsonSink() = default;
};

// The part of a notation that a translator is in.
enum class NotationPart : std::uint8_t {
  kStart,
  kStructure,  // between values, or within one that is spelled as in JSON
  kKey,
  kRawString,
  kSingleQuoted,
  kDoubleQuoted,
  kTag,
  kTagName,
  kValueStart,
  kWordOrString,
  kFunctionName,
  kAfterCall,
};

// Where a translator stands.
struct Translation {
  // Returns true, for use in a chain of conditions.
  bool go_to(NotationPart next) {
    part = next;
    held = 0;
    return true;
  }

  // Makes the rest of a fixed text come next, of which `written` bytes have come. It must be in the list in
  // notation.cpp. Returns true.
  bool expect(std::string_view text, int written = 0);

  // Whether a character that is no quote, backslash, control character or '<' would go into a string as it is.
  bool in_plain_text() const {
    return (part == NotationPart::kRawString || part == NotationPart::kSingleQuoted ||
            part == NotationPart::kDoubleQuoted) &&
           held == 0 && fixed == 0;
  }

  NotationPart part = NotationPart::kStart;
  std::uint8_t held = 0;   // bytes that have not been passed on
  std::uint8_t fixed = 0;  // the offset of the next byte in the list of fixed texts, or 0
  std::uint8_t word = 0;   // the word that the held bytes begin
};

// The JSON that the end of a trigger stands for.
std::string_view opening_json(Notation notation);

// The spelling of the one special token that may stand within a value, or an empty string.
std::string_view special_quote(Notation notation);

// Returns false if the byte is not legal.
bool translate(Notation notation, Translation& state, char byte, JsonSink& json);

// Each is defined in the file of its name.
bool translate_xml(Translation& state, char byte, JsonSink& json);
bool translate_gemma(Translation& state, char byte, JsonSink& json);
bool translate_python(Translation& state, char byte, JsonSink& json);

// The reader of the reply would take the other bytes for structure.
bool may_start_bare_key(char byte);

// Takes a byte of a string that has no escapes and ends with `end`, which must not hold its first byte twice. At its
// end, the part becomes kStructure.
bool translate_raw_string(Translation& state, char byte, std::string_view end, JsonSink& json);

// Takes a byte outside any string. It is as in JSON, but Python's True, False and None are legal too.
bool translate_structure(Translation& state, char byte, JsonSink& json);

}  // namespace brinco::schema
