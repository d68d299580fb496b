// Learns how a reply formats its JSON, so that the guess for forced text can include the right white space.
#pragma once

#include <string>

#include "schema/states.h"

namespace brinco::schema {

class Layout {
 public:
  // Call this for each byte of the reply, with the position just before it.
  void observe(const Position& position, char byte);

  // Appends the white space that is still likely to come before `byte`.
  void predict(const Position& position, char byte, std::string& text) const;

 private:
  // Whether objects and arrays put each entry on a new line. They start out true, because a model that writes "{" as a
  // token of its own usually breaks the line next.
  bool objects_break_ = true;
  bool arrays_break_ = true;
  bool space_after_comma_ = true;
  bool space_after_colon_ = true;
  bool padded_ = false;  // as in { "a": 1 }
  char indent_ = ' ';
  int indent_width_ = 2;

  // The white space seen since the last other byte.
  bool line_broken_ = false;
  int blanks_ = 0;
};

}  // namespace brinco::schema
