#include "chat/special_tokens.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace brinco::chat {

SpecialSpellings::SpecialSpellings(const Vocabulary& vocabulary) {
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.piece(token);
    if (piece.empty() || !vocabulary.bytes(token).empty()) continue;
    spellings_.insert(piece);
    sizes_[static_cast<unsigned char>(piece[0])].insert(piece.size());
  }
}

// The longest special token that the text starts with, if any.
std::string_view SpecialSpellings::spelling_at(std::string_view text) const {
  std::string_view longest;
  for (const std::size_t size : sizes_[static_cast<unsigned char>(text[0])]) {
    if (spellings_.contains(text.substr(0, size))) longest = text.substr(0, size);
  }
  return longest;
}

void SpecialSpellings::break_up(Message& message, std::string_view separator,
                                const std::map<Token, std::string>& markers) const {
  if (message.role == "system") return;
  const auto is_kept = [&](std::string_view spelling) {
    return message.role == "assistant" &&
           std::ranges::any_of(markers, [&](const auto& marker) { return marker.second == spelling; });
  };
  const auto break_up_text = [&](std::string& text) {
    std::string result;
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view spelling = spelling_at(rest);
      const std::size_t size = std::clamp<std::size_t>(character_size(rest[0]), 1, rest.size());
      result += rest.substr(0, size);
      if (!spelling.empty() && !is_kept(spelling)) result += separator;
      rest.remove_prefix(size);
    }
    text = std::move(result);
  };
  for (std::string* text : {&message.content, &message.name, &message.tool_call_id, &message.reasoning_content}) {
    break_up_text(*text);
  }
  for (ToolCall& call : message.tool_calls) {
    for (std::string* text : {&call.name, &call.arguments, &call.id}) break_up_text(*text);
  }
}

}  // namespace brinco::chat
