#include "schema/layout.h"

#include <algorithm>

namespace brinco::schema {
namespace {

bool closes(char byte) { return byte == ']' || byte == '}'; }

}  // namespace

void Layout::observe(const Position& position, char byte) {
  if (position.phase < Phase::kArrayStart || position.phase > Phase::kNumber) return;
  if (byte == '\n') {
    line_broken_ = true;
    return;
  }
  if (byte == ' ' || byte == '\t') {
    if (line_broken_) indent_ = byte;
    ++blanks_;
    return;
  }
  const bool starts_object = position.phase == Phase::kObjectStart && !closes(byte);
  const bool starts_array = position.phase == Phase::kArrayStart && !closes(byte);
  const bool after_comma = position.phase == Phase::kObjectComma || position.phase == Phase::kArrayComma;
  if (starts_object || position.phase == Phase::kObjectComma) objects_break_ = line_broken_;
  if (starts_array || position.phase == Phase::kArrayComma) arrays_break_ = line_broken_;
  if (line_broken_) {
    if (starts_object || starts_array || after_comma) indent_width_ = blanks_ / position.depth;
  } else if (starts_object) {
    padded_ = blanks_ > 0;
    if (position.depth == 1) arrays_break_ = false;
  } else if (after_comma) {
    space_after_comma_ = blanks_ > 0;
  } else if (position.phase == Phase::kAfterColon) {
    space_after_comma_ = space_after_colon_ = blanks_ > 0;
  }
  line_broken_ = false;
  blanks_ = 0;
}

void Layout::predict(const Position& position, char byte, std::string& text) const {
  const Phase phase = position.phase;
  if (phase < Phase::kArrayStart || phase > Phase::kAfterMember || byte == ',' || byte == ':') return;
  const bool starts = phase == Phase::kArrayStart || phase == Phase::kObjectStart;
  if (starts && closes(byte)) return;
  const bool in_array = phase <= Phase::kAfterItem;
  const bool breaks = phase != Phase::kAfterColon && (in_array ? arrays_break_ : objects_break_);
  if (line_broken_ || (breaks && blanks_ == 0)) {
    if (!line_broken_) text += '\n';
    text.append(std::max(0, indent_width_ * (position.depth - (closes(byte) ? 1 : 0)) - blanks_), indent_);
    return;
  }
  bool spaced = phase == Phase::kAfterColon ? space_after_colon_ : space_after_comma_;
  if (starts || closes(byte)) spaced = padded_ && !in_array;
  if (spaced && blanks_ == 0) text += ' ';
}

}  // namespace brinco::schema
