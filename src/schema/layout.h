// How a reply spaces its JSON, so that forced text can be guessed with the white space in it.
#pragma once

#include <string>

#include "schema/states.h"

namespace brinco::schema {

class Layout {
 public:
  // Takes each byte of the reply, with the place where it was written.
  void observe(const Place& place, char byte);

  // Appends the white space that is still likely to come before `byte`.
  void predict(const Place& place, char byte, std::string& text) const;

 private:
  // A model that writes "{" as a token of its own is about to break the line.
  bool objects_break_ = true;
  bool arrays_break_ = true;
  bool space_after_comma_ = true;
  bool space_after_colon_ = true;
  bool padded_ = false;  // as in { "a": 1 }
  char indent_ = ' ';
  int indent_width_ = 2;

  // Since the last byte that was not white space.
  bool line_broken_ = false;
  int blanks_ = 0;
};

}  // namespace brinco::schema
