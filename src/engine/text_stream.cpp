#include "engine/text_stream.h"

#include <algorithm>
#include <optional>

#include "base/strings.h"

namespace brinco {

TextStream::TextStream(std::vector<std::string> stops, int expected_tokens) : stops_(std::move(stops)) {
  text_.reserve(static_cast<std::size_t>(expected_tokens) * 8);
  if (!stops_.empty()) specials_.reserve(16);
}

void TextStream::abandon_character() {
  if (!character_.empty()) text_ += "\xef\xbf\xbd";
  character_.clear();
}

void TextStream::decode(unsigned char byte) {
  if (!character_.empty() && !may_follow(character_, byte)) abandon_character();
  character_ += static_cast<char>(byte);
  const std::size_t size = character_size(character_[0]);
  if (size == 0) abandon_character();
  if (size != character_.size()) return;
  text_ += character_;
  character_.clear();
}

bool TextStream::push_special(std::string_view piece) {
  const auto spells_it = [&](const std::string& stop) { return stop.find(piece) != std::string::npos; };
  if (piece.empty() || std::ranges::none_of(active_stops(), spells_it)) return false;
  specials_.push_back({text_.size(), piece});
  return true;
}

// Returns the next special token or byte, and moves past it. Empty at the end.
std::string_view TextStream::take(Cursor& cursor) const {
  if (cursor.special < specials_.size() && specials_[cursor.special].offset == cursor.offset) {
    return specials_[cursor.special++].piece;
  }
  return cursor.offset < text_.size() ? std::string_view(text_).substr(cursor.offset++, 1) : std::string_view();
}

TextStream::Match TextStream::match(std::string_view stop, Cursor cursor) const {
  while (!stop.empty()) {
    const std::string_view next = take(cursor);
    if (next.empty()) return Match::kSoFar;
    if (!stop.starts_with(next)) return Match::kNo;
    stop.remove_prefix(next.size());
  }
  return Match::kWhole;
}

// Returns the offset where the first stop string begins, and sets stopped_. Without one, returns where the first may be
// beginning, or else the text's size, and forgets the special tokens before that.
std::size_t TextStream::find_stops_with_specials(bool last) {
  std::optional<Cursor> unfinished;
  for (Cursor cursor{released_, 0}, next = cursor; !take(next).empty(); cursor = next) {
    for (const std::string& stop : active_stops()) {
      const Match found = match(stop, cursor);
      stopped_ = found == Match::kWhole;
      if (stopped_) return cursor.offset;
      if (found == Match::kSoFar && !last && !unfinished) unfinished = cursor;
    }
  }
  const Cursor kept = unfinished.value_or(Cursor{text_.size(), specials_.size()});
  specials_.erase(specials_.begin(), specials_.begin() + static_cast<std::ptrdiff_t>(kept.special));
  return kept.offset;
}

std::string_view TextStream::push(std::string_view bytes, bool last) {
  for (const char byte : bytes) decode(byte);
  if (last) abandon_character();
  const std::string_view fresh = std::string_view(text_).substr(released_);
  std::size_t certain = fresh.size();
  for (const std::string& stop : active_stops()) certain = std::min(certain, fresh.find(stop));
  const bool stopped_in_text = certain < fresh.size();
  if (!specials_.empty()) certain = std::min(certain, find_stops_with_specials(last || stopped_in_text) - released_);
  stopped_ = stopped_ || stopped_in_text;
  for (const std::string& stop : active_stops()) {
    if (stopped_ || last) break;
    for (std::size_t at = fresh.size() - std::min(fresh.size(), stop.size()); at < certain; ++at) {
      if (stop.starts_with(fresh.substr(at))) certain = at;
    }
  }
  released_ += certain;
  return fresh.substr(0, certain);
}

}  // namespace brinco
