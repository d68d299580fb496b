#include "engine/text_stream.h"

#include <algorithm>

#include "base/strings.h"

namespace brinco {

TextStream::TextStream(std::vector<std::string> stops, int expected_tokens) : stops_(std::move(stops)) {
  text_.reserve(static_cast<std::size_t>(expected_tokens) * 8);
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
