#include "engine/text_stream.h"

#include <algorithm>

namespace brinco {
namespace {

// 0 for a byte that cannot start a character.
std::size_t character_size(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  return lead < 0xe0 ? 2 : (lead < 0xf0 ? 3 : 4);
}

// Second bytes are narrower after some leads, which rules out overlong forms, surrogates and values past U+10FFFF.
bool continues(std::string_view character, unsigned char byte) {
  const auto lead = static_cast<unsigned char>(character.size() == 1 ? character[0] : 0);
  const int lowest = lead == 0xe0 ? 0xa0 : (lead == 0xf0 ? 0x90 : 0x80);
  const int highest = lead == 0xed ? 0x9f : (lead == 0xf4 ? 0x8f : 0xbf);
  return byte >= lowest && byte <= highest;
}

}  // namespace

TextStream::TextStream(std::vector<std::string> stops, int expected_tokens) : stops_(std::move(stops)) {
  text_.reserve(static_cast<std::size_t>(expected_tokens) * 8);
}

void TextStream::abandon_character() {
  if (!character_.empty()) text_ += "\xef\xbf\xbd";
  character_.clear();
}

void TextStream::decode(unsigned char byte) {
  if (!character_.empty() && !continues(character_, byte)) abandon_character();
  character_ += static_cast<char>(byte);
  const std::size_t size = character_size(character_[0]);
  if (size == 0) abandon_character();
  if (size != character_.size()) return;
  text_ += character_;
  character_.clear();
}

std::string_view TextStream::push(std::string_view bytes, bool last) {
  for (const char byte : bytes) decode(byte);
  if (last) abandon_character();
  const std::string_view fresh = std::string_view(text_).substr(released_);
  std::size_t certain = fresh.size();
  for (const std::string& stop : stops_) certain = std::min(certain, fresh.find(stop));
  stopped_ = certain < fresh.size();
  for (const std::string& stop : stops_) {
    if (stopped_ || last) break;
    for (std::size_t at = fresh.size() - std::min(fresh.size(), stop.size()); at < certain; ++at) {
      if (stop.starts_with(fresh.substr(at))) certain = at;
    }
  }
  released_ += certain;
  return fresh.substr(0, certain);
}

}  // namespace brinco
